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
  std::string option_list;  ///< The values of every -o, joined by commas.
  Options options;
  std::string mount_namespace;  ///< The mount namespace file from -N, or empty.
  std::string unmount_flags;    ///< The letters to hand on to umount(8).
  bool fake = false;            ///< Do everything but mount.
  bool verbose = false;
  bool record = true;  ///< Off with -n.
};

// These parse what mount(8) and umount(8) pass to a helper, without argv[0]. Flags may follow the
// operands.
Result<CommandLine> parse_command_line(std::span<const std::string_view> arguments);
Result<CommandLine> parse_unmount_command_line(std::span<const std::string_view> arguments);

std::string_view usage() noexcept;

}  // namespace rpcrdma::mount
