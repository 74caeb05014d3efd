find_package(CLI11 REQUIRED)

rpcrdma_add_program(rpcrdmad
  SOURCES daemon.cpp exports_keeper.cpp main.cpp settings.cpp
  USES rpcrdma rpcrdma_server rpcrdma_control CLI11::CLI11
  DESTINATION ${CMAKE_INSTALL_SBINDIR})
