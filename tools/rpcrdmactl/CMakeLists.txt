rpcrdma_add_program(rpcrdmactl
  SOURCES main.cpp
  USES rpcrdma_ctl
  DESTINATION ${CMAKE_INSTALL_BINDIR})
