#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "command_line.hpp"
#include "control/log_output.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma::rpcrdmad {

struct Settings {
  CommandLine command_line;
  std::optional<std::filesystem::path> config_file;  ///< If one was read.
  std::vector<Choice> from_config;                   ///< Those that no flag overrides.

  std::optional<std::filesystem::path> shared_folder;  ///< In place of the exports file.
  std::filesystem::path exports_file = "/etc/rpcrdma/exports";
  std::vector<Url> listeners;          ///< Empty means the defaults.
  std::filesystem::path state_folder;  ///< Empty if the environment names no default.
  std::string control_socket;          ///< Empty means the default.
  std::optional<Address> metrics;
  bool rdma_secure = false;
  bool manage_gids = false;
  std::chrono::seconds lease_time{90};
  control::LogSettings log;
  ServerOptions server;
};

struct LoadedSettings {
  Settings settings;
  std::vector<std::string> errors;  ///< Every mistake, each with its flag, or its file and line.
};

/// The defaults, then the config file, then the flags. It blocks.
LoadedSettings load_settings(const CommandLine& line);

/// Those that are not at their defaults, as a config file.
std::string to_config_text(const Settings& settings);

}  // namespace rpcrdma::rpcrdmad
