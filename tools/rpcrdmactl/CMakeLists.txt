find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

rpcrdma_add_program(rpcrdmactl
  SOURCES client_command.cpp commands.cpp main.cpp ping.cpp terminal.cpp
  USES rpcrdma rpcrdma_control rpcrdma_diagnosis CLI11::CLI11 nlohmann_json::nlohmann_json
  DESTINATION ${CMAKE_INSTALL_BINDIR})
target_include_directories(rpcrdmactl PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# Parsing a command line is not worth the time that optimising CLI11 takes.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g1")

add_subdirectory(bench)
add_subdirectory(doctor)
add_subdirectory(inspect)
