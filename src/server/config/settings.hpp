#pragma once

// This directory owns rpcrdmad's settings: the flags, the config file, and `--check`. It runs on
// the main thread at a start, and on a worker at a reload, and may block. It may call the file
// layer, and the log and metrics parsers of src/admin.

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "admin/log/log_output.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma::rpcrdmad {

struct Key;

/// A value for a key, not yet checked.
struct Assignment {
  const Key* key = nullptr;
  std::string value;

  bool operator==(const Assignment&) const = default;
};

struct CommandLine {
  std::optional<std::string> print_only;  ///< The text of --help or --version.
  bool check_only = false;
  std::optional<std::filesystem::path> shared_directory;
  std::optional<std::filesystem::path> config_file;
  std::vector<Assignment> assignments;
};

struct Settings {
  CommandLine command_line;
  std::optional<std::filesystem::path> config_file;  ///< If one was read.
  std::vector<Assignment> from_config;               ///< The file's lines that no flag overrides.

  std::optional<std::filesystem::path> shared_directory;  ///< In place of the exports file.
  std::filesystem::path exports_file = "/etc/rpcrdma/exports";
  std::vector<Url> listeners;             ///< Empty means the defaults.
  std::filesystem::path state_directory;  ///< Empty if the environment names no default.
  std::string control_socket;             ///< Empty means the default.
  std::optional<Address> metrics;
  bool rdma_secure = true;
  bool manage_gids = false;
  std::chrono::seconds lease_time{90};
  control::LogSettings log;
  std::optional<std::size_t> threads;        ///< None means to suit the machine.
  std::optional<std::size_t> memory_budget;  ///< The same.
  ServerOptions server;                      ///< Apart from those two.
};

}  // namespace rpcrdma::rpcrdmad
