# Programs for tools/gpu-check.sh. Those in C link a shared runtime, so they also run on the
# simulator. The optional target gpu-check adds all that nvcc builds, with the static runtime.

foreach(name handoff ipc speed)
    add_executable(check_${name} ${name}.c)
    set_target_properties(check_${name} PROPERTIES OUTPUT_NAME ${name})
    target_include_directories(check_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
    target_link_libraries(check_${name} PRIVATE cuda_headers sim_cudart ${CMAKE_DL_LIBS})
    list(APPEND parts check_${name})
endforeach()

# cua_add_gpu_program(SOURCE NVCC_OPTION...) builds check/static/NAME.
function(cua_add_gpu_program source)
    get_filename_component(name ${source} NAME_WE)
    set(program ${PROJECT_BINARY_DIR}/check/static/${name})
    add_custom_command(OUTPUT ${program} DEPENDS ${source} program.h
        COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/check/static
        COMMAND ${CUALLOC_NVCC} -O2 -D_GNU_SOURCE -I${PROJECT_SOURCE_DIR}/include -o ${program}
                ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${ARGN}
        VERBATIM)
    set(parts ${parts} ${program} PARENT_SCOPE)
endfunction()

if(CUALLOC_NVCC)
    foreach(source handoff.c ipc.c speed.c thrust.cu graph.cu overrun.cu)
        cua_add_gpu_program(${source})
    endforeach()
    cua_add_gpu_program(cublas.cu -lcublas)
    cua_add_gpu_program(cufft.cu -lcufft)
    add_custom_target(gpu-check DEPENDS ${parts} contract cualloc)
endif()
