# The benchmark's driver, and the peers that need nothing but libcuda. allocators.py builds the rest.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
set(CMAKE_SKIP_BUILD_RPATH ON)

add_executable(bench_drive drive.c)
target_link_libraries(bench_drive PRIVATE cua_base sim_cuda)

foreach(peer driver async)
    add_library(peer_${peer} MODULE peers/driver.c)
    target_link_libraries(peer_${peer} PRIVATE sim_cuda)
endforeach()
target_compile_definitions(peer_async PRIVATE ASYNC)
