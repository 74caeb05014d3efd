enable_language(C)
find_program(RPCGEN rpcgen REQUIRED)
add_compile_options(${RPCRDMA_ALLOW_XDR_CALLS})

# rpcgen's output, untouched. It names the header as it was given the source, hence the copy.
configure_file(trial.x trial.x COPYONLY)
set(generated trial.h trial_xdr.c trial_clnt.c trial_svc.c)
add_custom_command(OUTPUT ${generated} DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/trial.x
  COMMAND ${CMAKE_COMMAND} -E rm -f ${generated}
  COMMAND ${RPCGEN} -h -o trial.h trial.x
  COMMAND ${RPCGEN} -c -o trial_xdr.c trial.x
  COMMAND ${RPCGEN} -l -o trial_clnt.c trial.x
  COMMAND ${RPCGEN} -m -o trial_svc.c trial.x)
add_library(trial_stubs STATIC ${generated})
target_include_directories(trial_stubs SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(trial_stubs PUBLIC rpcrdma::tirpc)
set_target_properties(trial_stubs PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)

add_executable(trial_server trial_server.c)
target_compile_options(trial_server PRIVATE -Wall)
target_link_libraries(trial_server PRIVATE trial_stubs)

rpcrdma_add_test(tirpc SOURCES handles_test.cpp USES trial_stubs rpcrdma GTest::gmock)
add_dependencies(tirpc_test trial_server)
