# Finds NVIDIA's headers (CUDA 12 or 13) and offers them as the target cuda_headers. What no toolkit
# has comes from NVIDIA's packages on PyPI, by way of tools/setup.sh.
#
# Sets CUALLOC_CUDA_INCLUDE (which the user may set instead), CUALLOC_CUDA_MAJOR, and, where the
# toolkit has them, CUALLOC_NVCC and CUALLOC_CUDART (the real shared runtime).

option(CUALLOC_FETCH_CUDA "Download NVIDIA's headers when no toolkit has them" ON)

include(${CMAKE_CURRENT_LIST_DIR}/Cache.cmake)

# Sets `result` to the include folder of one of tools/setup.sh's parts.
function(cua_fetch_nvidia part result)
    if(NOT CUALLOC_FETCH_CUDA)
        message(FATAL_ERROR "No CUDA 12 or 13 toolkit with cuda.h, cupti.h and nvml.h was found. "
                            "Set CUDA_HOME, or CUALLOC_FETCH_CUDA=ON to download the headers.")
    endif()
    execute_process(COMMAND bash ${PROJECT_SOURCE_DIR}/tools/setup.sh ${part}
                    COMMAND_ERROR_IS_FATAL ANY)
    set(${result} ${CUALLOC_CACHE}/${part}/include PARENT_SCOPE)
endfunction()

# Sets CUALLOC_CUDA_MAJOR and cupti_include from the folder that holds cuda.h.
macro(cua_inspect_toolkit folder)
    file(STRINGS ${folder}/cuda.h CUALLOC_CUDA_MAJOR REGEX "^#define CUDA_VERSION ")
    string(REGEX REPLACE ".* ([0-9]+)[0-9][0-9][0-9]$" "\\1" CUALLOC_CUDA_MAJOR
                         "${CUALLOC_CUDA_MAJOR}")
    unset(cupti_include)
    foreach(place ${folder} ${folder}/../extras/CUPTI/include)
        if(EXISTS ${place}/cupti.h)
            set(cupti_include ${place})
        endif()
    endforeach()
endmacro()

find_path(CUALLOC_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda /opt/cuda
          PATH_SUFFIXES include NO_CMAKE_FIND_ROOT_PATH)
if(EXISTS ${CUALLOC_CUDA_INCLUDE}/cuda.h)
    cua_inspect_toolkit(${CUALLOC_CUDA_INCLUDE})
endif()

# CUPTI's headers compile only with the cuda.h of their own release, so they come as a set.
if(NOT cupti_include OR CUALLOC_CUDA_MAJOR LESS 12)
    set(part cuda13)
    if(EXISTS /sys/module/nvidia/version)
        file(STRINGS /sys/module/nvidia/version driver)
        if(driver VERSION_LESS 580) # too old for CUDA 13's runtime, which the examples would link
            set(part cuda12)
        endif()
    endif()
    cua_fetch_nvidia(${part} fetched)
    set(CUALLOC_CUDA_INCLUDE ${fetched} CACHE PATH "The folder that holds cuda.h" FORCE)
    cua_inspect_toolkit(${fetched})
endif()

if(NOT EXISTS ${CUALLOC_CUDA_INCLUDE}/nvml.h)
    cua_fetch_nvidia(nvml nvml_include)
endif()

get_filename_component(toolkit ${CUALLOC_CUDA_INCLUDE} DIRECTORY)
find_program(CUALLOC_NVCC nvcc PATHS ${toolkit}/bin NO_DEFAULT_PATH)
find_library(CUALLOC_CUDART libcudart.so.${CUALLOC_CUDA_MAJOR}
             HINTS ${toolkit}/lib64 ${toolkit}/lib)
message(STATUS "CUDA ${CUALLOC_CUDA_MAJOR} headers: ${CUALLOC_CUDA_INCLUDE}")

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUALLOC_CUDA_INCLUDE} ${cupti_include}
                                                         ${nvml_include})
