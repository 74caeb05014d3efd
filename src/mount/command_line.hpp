#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "mount/options.hpp"

namespace rpcrdma::mount {

struct CommandLine {
  enum class Action : std::uint8_t { mount, help, version };

  Action action = Action::mount;
  std::string source;
  std::string mount_point;
  Options options;
  bool fake = false;  ///< Do everything but mount.
  bool verbose = false;
};

/// What mount(8) passes to a helper, less the program's name. Flags may follow the operands.
Result<CommandLine> parse_command_line(std::span<const std::string_view> arguments);

std::string_view usage() noexcept;

}  // namespace rpcrdma::mount
