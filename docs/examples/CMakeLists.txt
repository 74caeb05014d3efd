# A project of its own, built against the installed library:
#   cmake -S docs/examples -B build-examples && cmake --build build-examples
cmake_minimum_required(VERSION 3.22)
project(rpcrdma_examples LANGUAGES C CXX)

find_package(rpcrdma 0.1 REQUIRED COMPONENTS tirpc)

foreach(example echo_client echo_server blob_store)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE rpcrdma::rpcrdma)
endforeach()

# rpcgen names its header after the path that it is given, and overwrites nothing.
find_program(RPCGEN rpcgen REQUIRED)
configure_file(shout.x shout.x COPYONLY)
set(generated shout.h shout_xdr.c shout_clnt.c shout_svc.c)
add_custom_command(OUTPUT ${generated} DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/shout.x
  COMMAND ${CMAKE_COMMAND} -E rm -f ${generated}
  COMMAND ${RPCGEN} -h -o shout.h shout.x
  COMMAND ${RPCGEN} -c -o shout_xdr.c shout.x
  COMMAND ${RPCGEN} -l -o shout_clnt.c shout.x
  COMMAND ${RPCGEN} -m -o shout_svc.c shout.x)
add_library(shout_stubs STATIC ${generated})
target_include_directories(shout_stubs PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(shout_stubs PUBLIC rpcrdma::tirpc)

foreach(example shout_client shout_server)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE shout_stubs)
endforeach()
