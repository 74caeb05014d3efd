#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "control/log_output.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma::rpcrdmad {

struct Settings {
  std::optional<std::string> print_only;  ///< The text of --help or --version.
  bool check_only = false;

  std::optional<std::filesystem::path> shared_folder;  ///< In place of the exports file.
  std::filesystem::path exports_file = "/etc/rpcrdma/exports";
  std::vector<Url> listeners;          ///< Empty means the defaults.
  std::filesystem::path state_folder;  ///< Empty if the environment names no default.
  std::string control_socket;          ///< Empty means the default.
  bool rdma_secure = false;
  bool manage_gids = false;
  control::LogSettings log;
  ServerOptions server;
};

Result<Settings> parse_settings(int argc, const char* const* argv);

}  // namespace rpcrdma::rpcrdmad
