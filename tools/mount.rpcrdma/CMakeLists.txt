rpcrdma_add_program(mount.rpcrdma
  SOURCES main.cpp
  USES rpcrdma_control rpcrdma_helper
  DESTINATION ${CMAKE_INSTALL_SBINDIR})

# Once mounted, the type is fuse.rpcrdma, and mount(8) and umount(8) look for helpers of that name.
foreach(name mount.fuse.rpcrdma umount.fuse.rpcrdma)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  file(CREATE_LINK mount.rpcrdma ${PROJECT_BINARY_DIR}/bin/${name} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/bin/${name} DESTINATION ${CMAKE_INSTALL_SBINDIR}
          COMPONENT runtime)
endforeach()
