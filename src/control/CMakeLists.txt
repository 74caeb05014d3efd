find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

rpcrdma_add_layer(control
  SOURCES control_socket.cpp endpoint.cpp heap_sweeper.cpp log_history.cpp log_output.cpp
          log_record.cpp log_settings.cpp log_writer.cpp metrics.cpp metrics_endpoint.cpp
          mount_table.cpp operations.cpp protocol.cpp query.cpp reception.cpp repeat_limiter.cpp
          signals.cpp state_json.cpp
  USES rpcrdma rpcrdma_support nlohmann_json::nlohmann_json
  USES_PRIVATELY rpcrdma_nfs rpcrdma_probe spdlog::spdlog PkgConfig::SYSTEMD Threads::Threads)
set_source_files_properties(protocol.cpp PROPERTIES
                            COMPILE_DEFINITIONS RPCRDMA_VERSION="${PROJECT_VERSION}")
