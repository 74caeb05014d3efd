# It stands for a user's programs, so it is built without the sanitizers, which would slow it and add
# threads and signal handlers of their own.
add_executable(concurrency_checker bystander.cpp lock_workloads.cpp main.cpp model.cpp
               name_workloads.cpp one_mount_workloads.cpp open_file.cpp options.cpp phase.cpp
               process.cpp shared.cpp turn_workloads.cpp)
set_target_properties(concurrency_checker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(concurrency_checker PRIVATE -O1 -g1 -Wall -Wextra -fno-sanitize=all)
target_link_options(concurrency_checker PRIVATE -fno-sanitize=all)
target_link_libraries(concurrency_checker PRIVATE fmt::fmt)
