find_package(nlohmann_json REQUIRED)
rpcrdma_add_test(control
  SOURCES control_socket_test.cpp heap_sweeper_test.cpp log_history_test.cpp log_output_test.cpp
  USES rpcrdma_control rpcrdma_world nlohmann_json::nlohmann_json)
