# For figures, benchmarks are run by hand. See docs/performance.md.
add_executable(recovery_probe recovery_probe.cpp)
set_target_properties(recovery_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(recovery_probe PRIVATE -Wall -Wextra)

add_executable(memreg_bench memreg.cpp)
set_target_properties(memreg_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(memreg_bench PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(memreg_bench PRIVATE rpcrdma fmt::fmt)

add_executable(crowd_bench crowd/bystanders.cpp crowd/load.cpp crowd/main.cpp)
set_target_properties(crowd_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(crowd_bench PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(crowd_bench PRIVATE rpcrdma_nfs fmt::fmt)
add_subdirectory(comparison)

# Each runs for a moment, so that none breaks unseen. Those of the lab are in tests/lab.
function(try_benchmark script)
  cmake_path(GET script STEM name)
  add_test(NAME bench.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${PROJECT_BINARY_DIR} ${ARGN})
  set(brief BUSY=2 CLOSES=2 CONNECTIONS=8 FILES=1000 GIBIBYTES=1 LENGTH=1 OUTAGES=1 RESTARTS=1 ROUNDS=1
            SIZES=100 TRIAL_SECONDS=0.02)
  set_tests_properties(bench.${name} PROPERTIES LABELS bench SKIP_RETURN_CODE 77 TIMEOUT 600
                                                ENVIRONMENT "${brief}")
endfunction()

try_benchmark(compare server flat mount v4 library standin cost.empty nfs.*.v4.user nfs.create.v3.root
              small programs.clone programs.status programs.sqlite --files 30 --pause 0 --rounds 1 --seconds 0.05)
try_benchmark(crowd.sh softrdma)
try_benchmark(crowd_standin.sh)
try_benchmark(listing.sh)
try_benchmark(memreg_softrdma.sh)
try_benchmark(mount_memory.sh write walk_many_directories)
try_benchmark(paths_host.sh fallback_on_v4)
try_benchmark(recovery_host.sh close_on_tcp cut_on_softrdma)
try_benchmark(restart_pause.sh softrdma)
set_property(TEST bench.crowd bench.crowd_standin APPEND PROPERTY ENVIRONMENT LENGTH=0.1)
