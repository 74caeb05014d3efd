pkg_check_modules(LIBMOUNT REQUIRED IMPORTED_TARGET mount)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

rpcrdma_add_program(mount.rpcrdma
  SOURCES claim.cpp daemon.cpp launch.cpp main.cpp occupant.cpp remount.cpp result_file.cpp
          service_manager.cpp unmount.cpp user_table.cpp
  USES rpcrdma_mount rpcrdma_control rpcrdma_support PkgConfig::LIBMOUNT PkgConfig::SYSTEMD
  DESTINATION ${CMAKE_INSTALL_SBINDIR})

# Once mounted, the type is fuse.rpcrdma, and mount(8) and umount(8) look for helpers of that name.
foreach(name mount.fuse.rpcrdma umount.fuse.rpcrdma)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  file(CREATE_LINK mount.rpcrdma ${PROJECT_BINARY_DIR}/bin/${name} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/bin/${name} DESTINATION ${CMAKE_INSTALL_SBINDIR}
          COMPONENT runtime)
endforeach()
