find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)

# A private RPC program that sends and receives known bytes, for `rpcrdmactl doctor` and `bench`.
rpcrdma_add_layer(probe DIRECTORIES probe USES rpcrdma rpcrdma_nfs)

# What the server and each mount offer an admin: logs, metrics and a control socket.
rpcrdma_add_layer(control
  DIRECTORIES control log metrics process
  USES rpcrdma rpcrdma_support nlohmann_json::nlohmann_json
  USES_PRIVATELY rpcrdma_nfs rpcrdma_probe spdlog::spdlog PkgConfig::SYSTEMD)

# Finds out why a server cannot be used, measures one that can, and tests a card.
rpcrdma_add_layer(diagnosis
  DIRECTORIES bench card doctor
  USES rpcrdma rpcrdma_nfs
  USES_PRIVATELY rpcrdma_control rpcrdma_probe rpcrdma_support PkgConfig::RDMA_CORE)

# The commands of rpcrdmactl.
rpcrdma_add_layer(ctl
  DIRECTORIES ctl
  USES rpcrdma_control rpcrdma_diagnosis
  USES_PRIVATELY CLI11::CLI11)
# Parsing a command line is not worth the time that optimising CLI11 takes.
set_source_files_properties(ctl/command_line.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g1")

foreach(target rpcrdma_control rpcrdma_ctl)
  target_compile_definitions(${target} PRIVATE RPCRDMA_VERSION="${PROJECT_VERSION}")
endforeach()
