add_subdirectory(world)

add_executable(simulate fault_injector.cpp simulate.cpp scenario.cpp workload.cpp)
target_compile_options(simulate PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(simulate PRIVATE rpcrdma_world)

foreach(first 0 1000)
  add_test(NAME sim.1000_seeds_from_${first} COMMAND simulate ${first} 1000)
  set_tests_properties(sim.1000_seeds_from_${first} PROPERTIES LABELS sim TIMEOUT 600)
endforeach()
# After a restart of the server, two fallback paths are both rejected while calls wait.
add_test(NAME sim.rejected_paths_pause_between_attempts COMMAND simulate 22782 1)
# On iWARP, an idle path stays open to a server that has restarted.
add_test(NAME sim.a_stale_path_keeps_no_other_out COMMAND simulate 835829 1)
set_tests_properties(sim.rejected_paths_pause_between_attempts sim.a_stale_path_keeps_no_other_out
                     PROPERTIES LABELS sim TIMEOUT 600)

rpcrdma_add_test(sessions GROUP sim SOURCES sessions_test.cpp ../client/v4/server.cpp
                 USES rpcrdma_world rpcrdma_client_protocols rpcrdma_nfs)
