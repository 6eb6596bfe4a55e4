# Ordinary CUDA programs, which know nothing of cualloc. Each runs as it is on a GPU, and under
# `cualloc run --sim` without one.

# kernels.ptx as the bytes of a C string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels.ptx)
file(READ kernels.ptx kernels HEX)
string(REGEX REPLACE ".." "0x\\0," kernels ${kernels})
file(CONFIGURE OUTPUT kernels.inc CONTENT "${kernels}0\n")

foreach(name train leak fragment too_big)
    set(target example_${name})
    add_executable(${target} ${name}.c)
    # The simulator's libraries only lend their names and symbols to the link. The search path is
    # that of the real runtime alone, so the simulator is never picked up unasked.
    target_link_libraries(${target} PRIVATE sim_cudart sim_cuda)
    target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--enable-new-dtags)
    if(CUALLOC_CUDART)
        get_filename_component(runtime_folder ${CUALLOC_CUDART} DIRECTORY)
        target_link_options(${target} PRIVATE LINKER:-rpath,${runtime_folder})
    endif()
    target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SKIP_BUILD_RPATH ON
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endforeach()
