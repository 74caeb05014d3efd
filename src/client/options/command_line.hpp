#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "client/options/options.hpp"

namespace rpcrdma::mount {

struct CommandLine {
  enum class Action : std::uint8_t { mount, unmount, help, version };

  Action action = Action::mount;
  std::string source;
  std::string mount_point;
  std::string words;  ///< All that was given with -o.
  Options options;
  std::string mount_namespace;  ///< The file of one to work in, if not our own.
  std::string unmount_flags;    ///< The letters to hand on to umount(8).
  bool fake = false;            ///< Do everything but mount.
  bool verbose = false;
  bool record = true;  ///< Off with -n.
};

// What mount(8) and umount(8) pass to a helper, less its name. Flags may follow the operands.
Result<CommandLine> parse_command_line(std::span<const std::string_view> arguments);
Result<CommandLine> parse_unmount_command_line(std::span<const std::string_view> arguments);

std::string_view usage() noexcept;

}  // namespace rpcrdma::mount
