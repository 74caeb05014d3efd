#pragma once

#include <span>
#include <string>
#include <string_view>

#include "client/fuse/device/programs.hpp"
#include "client/helper/systemd.hpp"
#include "client/keeper/link.hpp"
#include "client/options/command_line.hpp"

namespace rpcrdma::mount {

/// How a mount was started, which each of its processes passes on.
struct Origin {
  std::string program;  ///< The path of the program.
  ScopeOrder scopes = ScopeOrder::none;
};

/// What one of a live mount's processes starts with.
struct Handover {
  enum class Role : std::uint8_t {
    first_worker,
    successor,  ///< A worker that follows one which has ended.
    candidate,  ///< A worker of the installed program, which waits for the keeper's word.
    keeper,
  };

  Role role = Role::first_worker;
  Origin origin;
  pid_t peer = 0;  ///< The keeper of a worker, or the worker of a keeper.
  Link link;
  Holdings holdings;
  bool suspects_requests = false;  ///< Worker after worker has crashed.
};

/// The first argument of a program that is started as a candidate or a keeper.
inline constexpr std::string_view kHandoverFlag = "--take-over";

/// The descriptors of a Handover, still owned by the process that starts the program.
struct HandedDescriptors {
  static HandedDescriptors of(const Link& link, const Holdings& holdings);

  int link = -1;
  int arena = -1;
  int device = -1;
  int result = -1;
  int home_namespace = -1;
  int target_namespace = -1;
};

/// The command line that gives those to the program. A later release must be able to read it.
Invocation handover_invocation(Handover::Role role, const Origin& origin, pid_t peer,
                               HandedDescriptors descriptors, const CommandLine& command);

/// Reads it back, and takes the descriptors.
Result<std::pair<Handover, CommandLine>> parse_handover(
    std::span<const std::string_view> arguments);

/// The path of this process's program, as it was when the program was started.
std::string own_program();

/// Whether that path has been given to another file since, or removed. It touches no file system.
bool runs_old_program();

}  // namespace rpcrdma::mount
