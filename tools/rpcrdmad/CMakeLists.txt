find_package(CLI11 REQUIRED)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

rpcrdma_add_program(rpcrdmad
  SOURCES absent_mounts.cpp check.cpp command_line.cpp config_file.cpp daemon.cpp
          descriptor_store.cpp exports_keeper.cpp keys.cpp loading.cpp main.cpp notices.cpp
          status_line.cpp succession.cpp supervisor.cpp
  USES rpcrdma rpcrdma_server rpcrdma_control rpcrdma_probe CLI11::CLI11 PkgConfig::SYSTEMD
  DESTINATION ${CMAKE_INSTALL_SBINDIR})
# Parsing a command line is not worth the time that optimising CLI11 takes.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g1")
