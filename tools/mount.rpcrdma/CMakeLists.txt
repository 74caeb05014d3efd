rpcrdma_add_program(mount.rpcrdma
  SOURCES launch.cpp main.cpp
  USES rpcrdma_mount rpcrdma_control rpcrdma_support
  DESTINATION ${CMAKE_INSTALL_SBINDIR})
