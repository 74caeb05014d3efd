find_package(CLI11 REQUIRED)

rpcrdma_add_program(rpcrdmactl
  SOURCES main.cpp
  USES rpcrdma_ctl CLI11::CLI11
  DESTINATION ${CMAKE_INSTALL_BINDIR})
# Parsing a command line is not worth the time that optimising CLI11 takes.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g1")
