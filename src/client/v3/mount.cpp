#include "client/v3/mount.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "client/rpc/call_failures.hpp"
#include "client/rpc/mount_steps.hpp"
#include "client/v3/conversions.hpp"
#include "client/v3/protocol.hpp"
#include "nfs/v3/mount.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::client::v3 {
namespace {

namespace mount3 = nfs::mount3;

constexpr std::uint16_t kRpcbindPort = 111;

/// PMAPPROC_GETPORT (RFC 1833 §3), which every rpcbind still answers.
struct PortQuery {
  std::uint32_t program = mount3::kProgram;
  std::uint32_t version = mount3::kVersion;
  std::uint32_t protocol = 6;  ///< TCP
  std::uint32_t port = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.program, self.version, self.protocol, self.port);
  }
};
using GetPort = nfs::Procedure<100000, 2, 3, PortQuery, std::uint32_t, 4>;

Error failure(ErrorCode code, int number, std::string_view message) {
  return {code, number, std::string(message)};
}

Error explained(Error error, std::string_view before, std::string_view after = "") {
  error.message = fmt::format("{}: {}{}", before, error.message, after);
  return error;
}

template <typename Procedure>
Async<Result<typename Procedure::Results>> ask(AsyncRpcClient& rpc_client,
                                               const ConnectSettings& settings,
                                               const typename Procedure::Arguments& arguments) {
  Call call = nfs::make_call<Procedure>(arguments);
  call.credentials = settings.mounter;
  call.deadline = kStepDeadline;
  const Result<Reply> reply = co_await rpc_client.call(std::move(call));
  if (!reply) {
    co_return reply.error();
  }
  auto results = nfs::decode<typename Procedure::Results>(reply->results);
  if (!results) {
    co_return bad_reply_error();
  }
  co_return std::move(*results);
}

/// One call on a TCP connection of its own, to the address that NFS is using.
template <typename Procedure>
Async<Result<typename Procedure::Results>> call_over_tcp(
    const RpcEnvironment& network, const ConnectSettings& settings, const AsyncRpcClient& nfs,
    std::uint16_t port, const typename Procedure::Arguments& arguments) {
  const std::optional<Address> peer = peer_of(nfs);
  const Url url{Transport::tcp, peer ? peer->host() : settings.host, port};
  const auto rpc_client =
      std::make_unique<AsyncRpcClient>(network, url, one_path_like(settings.rpc));
  const Result<void> connected = co_await rpc_client->connect();
  if (!connected) {
    co_return connected.error();
  }
  co_return co_await ask<Procedure>(*rpc_client, settings, arguments);
}

Async<Result<std::uint16_t>> find_mount_port(const RpcEnvironment& network,
                                             const ConnectSettings& settings,
                                             const AsyncRpcClient& nfs) {
  if (settings.mount_port) {
    co_return *settings.mount_port;
  }
  const PortQuery query;
  const auto port = co_await call_over_tcp<GetPort>(network, settings, nfs, kRpcbindPort, query);
  if (!port) {
    co_return failure(port.error().code, port.error().number,
                      fmt::format("{} does not answer MOUNT, and its rpcbind cannot be asked ({}); "
                                  "check port=, or give mountport=",
                                  nfs.server().to_string(), describe_errno(port.error().number)));
  }
  if (*port == 0 || *port > std::numeric_limits<std::uint16_t>::max()) {
    co_return failure(
        ErrorCode::program_unavailable, EPROTONOSUPPORT,
        fmt::format(
            "{} offers no MOUNT version 3 over TCP; enable NFSv3 on the server, or give mountport=",
            printable(settings.host)));
  }
  co_return static_cast<std::uint16_t>(*port);
}

/// Our server answers MOUNT wherever it answers NFS. The kernel's has a separate daemon for it.
Async<Result<mount3::MountResults>> ask_mount(const RpcEnvironment& network,
                                              const ConnectSettings& settings,
                                              AsyncRpcClient& nfs) {
  const mount3::DirPath path{settings.path};
  auto results = co_await ask<mount3::Mount>(nfs, settings, path);
  if (results) {
    co_return results;
  }
  if (!lacks_program(results.error())) {
    co_return explained(results.error(),
                        fmt::format("MOUNT failed at {}", nfs.server().to_string()),
                        "; check proto= and port=");
  }
  const auto port = co_await find_mount_port(network, settings, nfs);
  if (!port) {
    co_return port.error();
  }
  results = co_await call_over_tcp<mount3::Mount>(network, settings, nfs, *port, path);
  if (!results) {
    co_return explained(results.error(),
                        fmt::format("MOUNT failed on port {} (see mountport=)", *port));
  }
  co_return results;
}

bool accepts_auth_sys(const std::vector<std::uint32_t>& flavors) {
  return flavors.empty() || std::ranges::any_of(flavors, [](std::uint32_t flavor) {
           return flavor == mount3::kAuthSys || flavor == mount3::kAuthNone;
         });
}

/// Whether the call worked, as RPC and as NFS.
template <typename Results>
Result<void> check(const ConnectSettings& settings, const AsyncRpcClient& nfs,
                   const Result<Results>& results) {
  if (!results) {
    return explained(results.error(),
                     fmt::format("NFS version 3 failed at {}", nfs.server().to_string()));
  }
  if (results->status != nfs::Status::ok) {
    return export_error(settings, results->status);
  }
  return {};
}

}  // namespace

Async<Result<void>> mount(const RpcEnvironment& network, const ConnectSettings& settings,
                          RemoteExport& remote) {
  if (settings.path.size() > mount3::kMaxPath) {
    co_return invalid_argument(
        fmt::format("the export's path is longer than NFS allows ({} bytes)", mount3::kMaxPath));
  }
  AsyncRpcClient& nfs = *remote.rpc_client;
  const auto mounted = co_await ask_mount(network, settings, nfs);
  if (!mounted) {
    co_return mounted.error();
  }
  if (mounted->status != nfs::Status::ok) {
    co_return export_error(settings, mounted->status);
  }
  if (!accepts_auth_sys(mounted->auth_flavors)) {
    co_return export_error(settings, nfs::Status::wrongsec);
  }

  const auto info = co_await ask<wire::Fsinfo>(nfs, settings, mounted->fhandle);
  if (Result<void> checked = check(settings, nfs, info); !checked) {
    co_return checked;
  }
  const auto root = co_await ask<wire::Getattr>(nfs, settings, mounted->fhandle);
  if (Result<void> checked = check(settings, nfs, root); !checked) {
    co_return checked;
  }
  if (root->attributes.type != wire::FileType::directory) {
    co_return export_error(settings, nfs::Status::notdir);
  }
  remote.root.handle = from_wire(mounted->fhandle);
  remote.root.attributes = from_wire(root->attributes);
  const Limits limits = agree_limits(settings, {info->rtmax, info->wtmax, info->maxfilesize});
  remote.protocol = make_protocol(nfs, limits, settings.timeout_error, settings.rpc.logger);
  co_return {};
}

}  // namespace rpcrdma::client::v3
