#include "client/connect/negotiation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "client/v3/mount.hpp"
#include "client/v4/mount.hpp"

namespace rpcrdma::client {
namespace {

void log_version(const ConnectSettings& settings, NfsVersion chosen, std::string_view cause) {
  if (settings.rpc.logger && chosen != settings.versions.front()) {
    settings.rpc.logger->write(
        {.level = LogLevel::info,
         .event = "version_fallback",
         .message = fmt::format("using NFS version {}, not {}: {}", to_string(chosen),
                                to_string(settings.versions.front()), cause),
         .fields = {{"version", std::string(to_string(chosen))}}});
  }
}

void adopt(RemoteExport& remote, v4::Mounted mounted) {
  mounted.take_over_connections();
  remote.protocol = std::move(mounted.protocol);
  remote.root = std::move(mounted.root);
  remote.version = mounted.version;
  remote.takes_side_programs = mounted.takes_side_programs;
}

/// Of two errors, the one from a version that the server speaks is the more useful.
const Error& more_telling(const Error& in_version4, const Error& in_version3) {
  const bool version3_answered = in_version3.code == ErrorCode::denied;
  return in_version4.code == ErrorCode::denied && !version3_answered ? in_version4 : in_version3;
}

}  // namespace

Async<Result<void>> negotiate(const RpcEnvironment& network, const ConnectSettings& settings,
                              RemoteExport& remote) {
  if (settings.versions.front() == NfsVersion::v3) {
    co_return co_await v3::mount(network, settings, remote);
  }
  const bool may_use_version3 = std::ranges::count(settings.versions, NfsVersion::v3) > 0;
  Result<v4::Mounted> newer = co_await v4::mount(network, settings, *remote.rpc_client);
  if (!newer && (!may_use_version3 || newer.error().code == ErrorCode::timed_out)) {
    co_return newer.error();
  }
  if (!newer || (may_use_version3 && !newer->numeric_owners)) {
    const Result<void> older = co_await v3::mount(network, settings, remote);
    if (older && newer) {
      co_await newer->protocol->destroy_server_state();
    }
    if (older) {
      log_version(settings, NfsVersion::v3,
                  newer ? "in version 4 the server gives owners as names, and not as numbers"
                        : newer.error().message);
      co_return older;
    }
    if (!newer) {
      co_return more_telling(newer.error(), older.error());
    }
  }
  adopt(remote, std::move(*newer));
  log_version(settings, remote.version, "the server does not offer it");
  co_return {};
}

}  // namespace rpcrdma::client
