# What tests/bench/compare runs. See docs/performance.md.
pkg_check_modules(FUSE3 REQUIRED IMPORTED_TARGET fuse3)
pkg_check_modules(LIBNFS REQUIRED IMPORTED_TARGET libnfs)
pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)

add_executable(compare_load bare_tcp.cpp file_load.cpp hollow_mount.cpp library_load.cpp
                            main.cpp sockets.cpp tirpc_load.cpp)
set_target_properties(compare_load PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(compare_load PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_compile_definitions(compare_load PRIVATE FUSE_USE_VERSION=35 _FILE_OFFSET_BITS=64)
target_link_libraries(compare_load PRIVATE rpcrdma rpcrdma::tirpc fmt::fmt PkgConfig::FUSE3
                                           PkgConfig::TIRPC Threads::Threads)

# Apart, because libnfs and libtirpc declare the same names.
add_executable(compare_nfs nfs_load.cpp)
set_target_properties(compare_nfs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(compare_nfs PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(compare_nfs PRIVATE fmt::fmt PkgConfig::LIBNFS)

add_executable(compare_calls calls/hollow_results.cpp calls/hollow_server.cpp calls/main.cpp
                             calls/v3_client.cpp calls/v4_client.cpp sockets.cpp)
set_target_properties(compare_calls PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(compare_calls PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(compare_calls PRIVATE rpcrdma_nfs fmt::fmt Threads::Threads)

add_library(slow_flush MODULE calls/slow_flush.cpp)
set_target_properties(slow_flush PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
