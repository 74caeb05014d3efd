#include "client/keeper/handover.hpp"

#include <fcntl.h>

#include <charconv>
#include <filesystem>

#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

constexpr std::string_view kDeletedSuffix = " (deleted)";

/// The places of the arguments, after the program's name.
enum HandoverArgument : std::uint8_t {
  kRoleArgument = 1,
  kSourceArgument,
  kMountPointArgument,
  kOptionsArgument,
  kLogFileArgument,
  kProgramArgument,
  kPeerArgument,
  kLinkArgument,
  kArenaArgument,
  kDeviceArgument,
  kResultArgument,
  kHomeNamespaceArgument,
  kTargetNamespaceArgument,
  kScopesArgument,
  kHandoverArguments,
};

int number_in(std::string_view text) {
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

UniqueFd take_descriptor(std::string_view text) {
  const int number = number_in(text);
  return UniqueFd(::fcntl(number, F_SETFD, FD_CLOEXEC) == 0 ? number : -1);
}

std::string link_to_own_program() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

}  // namespace

HandedDescriptors HandedDescriptors::of(const Link& link, const Holdings& holdings) {
  return {link.descriptor(),     holdings.arena.get(),           holdings.device.get(),
          holdings.result.get(), holdings.namespaces.home.get(), holdings.namespaces.target.get()};
}

Invocation handover_invocation(Handover::Role role, const Origin& origin, pid_t peer,
                               HandedDescriptors descriptors, const CommandLine& command) {
  Invocation invocation{
      .arguments = {origin.program, std::string(kHandoverFlag),
                    role == Handover::Role::keeper ? "keeper" : "worker", command.source,
                    command.mount_point, command.option_list, command.options.log_file,
                    origin.program, std::to_string(peer)},
      .descriptors = {descriptors.link, descriptors.arena, descriptors.device, descriptors.result,
                      descriptors.home_namespace, descriptors.target_namespace}};
  for (const int descriptor : invocation.descriptors) {
    invocation.arguments.push_back(std::to_string(descriptor));
  }
  invocation.arguments.push_back(std::to_string(static_cast<int>(origin.scopes)));
  return invocation;
}

Result<std::pair<Handover, CommandLine>> parse_handover(
    std::span<const std::string_view> arguments) {
  if (arguments.size() < kHandoverArguments) {
    return invalid_argument("--take-over is for a mount's own use; see 'rpcrdmactl upgrade'");
  }
  Handover handover{.role = arguments[kRoleArgument] == "keeper" ? Handover::Role::keeper
                                                                 : Handover::Role::candidate,
                    .origin = {std::string(arguments[kProgramArgument]),
                               static_cast<ScopeOrder>(number_in(arguments[kScopesArgument]))},
                    .peer = number_in(arguments[kPeerArgument]),
                    .link = Link(take_descriptor(arguments[kLinkArgument])),
                    .holdings = {take_descriptor(arguments[kArenaArgument]),
                                 take_descriptor(arguments[kDeviceArgument]),
                                 take_descriptor(arguments[kResultArgument]),
                                 {take_descriptor(arguments[kHomeNamespaceArgument]),
                                  take_descriptor(arguments[kTargetNamespaceArgument])}}};
  CommandLine command{.source = std::string(arguments[kSourceArgument]),
                      .mount_point = std::string(arguments[kMountPointArgument]),
                      .option_list = std::string(arguments[kOptionsArgument])};
  Result<Options> options = parse_options(command.source, command.option_list, false);
  if (!options) {
    handover.link.send({.kind = NoteKind::upgrade_failed, .text = options.error().message});
    return options.error();
  }
  command.options = std::move(*options);
  command.options.log_file = arguments[kLogFileArgument];
  return std::pair(std::move(handover), std::move(command));
}

std::string own_program() {
  const std::string path = link_to_own_program();
  return path.ends_with(kDeletedSuffix) ? path.substr(0, path.size() - kDeletedSuffix.size())
                                        : path;
}

bool runs_old_program() { return link_to_own_program().ends_with(kDeletedSuffix); }

}  // namespace rpcrdma::mount
