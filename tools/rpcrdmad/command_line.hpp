#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "rpcrdma/result.hpp"

namespace rpcrdma::rpcrdmad {

struct Key;

/// A value for a key, not yet checked.
struct Choice {
  const Key* key = nullptr;
  std::string value;

  bool operator==(const Choice&) const = default;
};

struct CommandLine {
  std::optional<std::string> print_only;  ///< The text of --help or --version.
  bool check_only = false;
  std::optional<std::filesystem::path> shared_folder;
  std::optional<std::filesystem::path> config_file;
  std::vector<Choice> choices;
};

Result<CommandLine> parse_command_line(int argc, const char* const* argv);

}  // namespace rpcrdma::rpcrdmad
