# Finds NVIDIA's headers (CUDA 12 or 13) and offers them as the target cuda_headers.

find_path(CUALLOC_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda
          PATH_SUFFIXES include REQUIRED)
find_program(CUALLOC_NVCC nvcc HINTS ${CUALLOC_CUDA_INCLUDE}/../bin)
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUALLOC_CUDA_INCLUDE})
