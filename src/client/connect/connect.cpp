#include "client/connect/connect.hpp"

#include <fmt/core.h>

#include <vector>

#include "client/connect/negotiation.hpp"
#include "client/rpc/mount_steps.hpp"
#include "client/v3/conversions.hpp"
#include "client/v3/paths.hpp"
#include "client/v3/protocol.hpp"
#include "client/v4/mount.hpp"
#include "nfs/v3/acl_hints.hpp"
#include "support/printable.hpp"

namespace rpcrdma::client {
namespace {

std::unique_ptr<AsyncRpcClient> make_paths(const RpcEnvironment& network, Url server,
                                           const ConnectSettings& settings, bool with_fallback) {
  const ClientOptions& model = settings.rpc;
  ClientOptions options = one_path_like(model);
  options.connections = model.connections;
  options.hosts = model.hosts;
  options.fallback_port = with_fallback ? model.fallback_port : std::nullopt;
  return std::make_unique<AsyncRpcClient>(network, std::move(server), std::move(options),
                                          *settings.journal);
}

/// Connects by the named transport, or by the best that works, and says why if that is not RDMA.
Async<Result<RemoteExport>> connect_transport(const RpcEnvironment& network,
                                              const ConnectSettings& settings) {
  std::vector<Transport> candidates(1, settings.transport.value_or(Transport::rdma));
  if (!settings.transport) {
    candidates.push_back(Transport::softrdma);
    candidates.push_back(Transport::tcp);
  }
  std::vector<Error> errors;
  for (Transport transport : candidates) {
    Url url{transport, settings.host, settings.port.value_or(default_port(transport))};
    RemoteExport remote;
    // Leave the TCP fallback out while choosing: with it, the first candidate would always connect.
    remote.rpc_client = make_paths(network, url, settings, settings.transport.has_value());
    Result<void> connected = co_await remote.rpc_client->connect();
    const bool wants_fallback = connected && !settings.transport && settings.rpc.fallback_port;
    if (wants_fallback && transport == Transport::tcp && !settings.port) {
      // Only TCP works now. The mount starts on its fallback, and moves to this machine's best
      // transport once that works.
      const bool has_device = errors.front().code != ErrorCode::no_device;
      url.transport = transport = has_device ? Transport::rdma : Transport::softrdma;
      url.port = default_port(transport);
    }
    if (wants_fallback && transport != Transport::tcp) {
      remote.rpc_client = make_paths(network, url, settings, true);
      connected = co_await remote.rpc_client->connect();
    }
    if (connected) {
      if (!errors.empty() && transport != Transport::rdma) {
        remote.fallback_notice =
            fmt::format("using {}, not rdma: {}", to_string(transport), errors.front().message);
      }
      co_return remote;
    }
    errors.push_back(connected.error());
    if (errors.back().number == EHOSTUNREACH && !peer_of(*remote.rpc_client)) {
      errors.back().number = kUnresolvedName;
    }
  }
  Error error = errors.back();
  if (!settings.transport) {
    error.message = fmt::format("none of rdma, softrdma and tcp reaches {}: {}",
                                printable(settings.host), error.message);
  }
  co_return error;
}

Async<void> ask_id_mapping(const ConnectSettings& settings, RemoteExport& remote) {
  using nfs::acl_hints::IdMapping;
  if (remote.root.handle.size() > nfs::v3::FileHandle::kCapacity) {
    co_return;
  }
  Call call = nfs::make_call<IdMapping>(v3::to_wire(remote.root.handle));
  call.credentials = settings.mounter;
  call.deadline = kStepDeadline;
  call.may_move = true;
  const Result<Reply> reply = co_await remote.rpc_client->call(std::move(call));
  if (const auto results = reply ? nfs::decode<IdMapping::Results>(reply->results) : std::nullopt) {
    remote.is_rpcrdmad = true;
    remote.hides_rights = results->hides_rights;
    remote.squashes_all = results->squashes_all;
  }
}

/// What was learned of the server when the export was mounted.
struct SavedExport {
  static void fields(auto& self, auto& wire) {
    auto& remote = self.remote;
    wire(self.server.transport, self.server.host, self.server.port, self.limits.read_size,
         self.limits.write_size, self.limits.file_size, self.features.umask, self.features.xattrs);
    wire(remote.version, remote.root.handle, remote.hides_rights, remote.squashes_all,
         remote.takes_side_programs, remote.is_rpcrdmad);
  }

  RemoteExport& remote;
  Url server;
  Limits limits;
  Features features;
};

void log_fallback(const RemoteExport& remote, Logger& logger) {
  logger.write(
      {.level = LogLevel::warn,
       .event = "fallback",
       .message = remote.fallback_notice,
       .fields = {{"transport", std::string(to_string(remote.rpc_client->server().transport))}}});
}

}  // namespace

Async<Result<RemoteExport>> connect_export(const RpcEnvironment& network,
                                           const ConnectSettings& settings) {
  Result<RemoteExport> remote = co_await connect_transport(network, settings);
  if (!remote) {
    co_return remote;
  }
  const Result<void> mounted = co_await negotiate(network, settings, *remote);
  if (!mounted) {
    co_return mounted.error();
  }
  if (remote->version == NfsVersion::v3) {
    v3::vet_paths(settings, *remote);
  }
  co_await ask_id_mapping(settings, *remote);
  if (!remote->fallback_notice.empty() && settings.rpc.logger) {
    log_fallback(*remote, *settings.rpc.logger);
  }
  settings.journal->save(remote->saved, RecordKind::remote_export,
                         SavedExport{*remote, remote->rpc_client->server(),
                                     remote->protocol->limits(), remote->protocol->features()});
  co_return remote;
}

RemoteExport inherit_export(const RpcEnvironment& network, const ConnectSettings& settings) {
  RemoteExport remote{.saved = settings.journal->inherit_one(RecordKind::remote_export)};
  SavedExport saved{remote};
  remote.saved.read(saved);
  remote.rpc_client = make_paths(network, saved.server, settings,
                                 settings.transport || saved.server.transport != Transport::tcp);
  if (remote.version == NfsVersion::v3) {
    remote.protocol = v3::make_protocol(*remote.rpc_client, saved.limits, settings.timeout_error,
                                        settings.rpc.logger);
    v3::vet_paths(settings, remote);
  } else {
    remote.protocol = v4::inherit_protocol(network, settings, remote, saved.limits, saved.features);
  }
  remote.rpc_client->settle_inherited_calls();
  return remote;
}

Async<Result<RemoteExport>> connect_export(EventLoop& loop, const ConnectSettings& settings) {
  const RpcEnvironment network = RpcEnvironment::real(loop, settings.read_threads);
  co_return co_await connect_export(network, settings);
}

}  // namespace rpcrdma::client
