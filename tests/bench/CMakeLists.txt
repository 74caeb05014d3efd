# Benchmarks are run by hand. See docs/performance.md.
add_executable(recovery_probe recovery_probe.cpp)
set_target_properties(recovery_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(recovery_probe PRIVATE -Wall -Wextra)

add_executable(memreg_bench memreg.cpp)
set_target_properties(memreg_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(memreg_bench PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(memreg_bench PRIVATE rpcrdma fmt::fmt)

add_executable(crowd_bench crowd.cpp)
set_target_properties(crowd_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(crowd_bench PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(crowd_bench PRIVATE rpcrdma_nfs fmt::fmt)
add_subdirectory(comparison)
