# Benchmarks are run by hand. See docs/recovery.md.
add_executable(recovery_probe recovery_probe.cpp)
set_target_properties(recovery_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(recovery_probe PRIVATE -Wall -Wextra)
