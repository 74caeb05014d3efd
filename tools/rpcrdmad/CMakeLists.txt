rpcrdma_add_program(rpcrdmad
  SOURCES main.cpp
  USES rpcrdma_control rpcrdma_daemon
  DESTINATION ${CMAKE_INSTALL_SBINDIR})
