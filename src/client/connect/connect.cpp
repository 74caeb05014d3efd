#include "client/attach/connect.hpp"

#include <fmt/core.h>

#include <vector>

#include "client/attach/negotiation.hpp"
#include "client/rpc/attaching.hpp"
#include "client/v3/conversions.hpp"
#include "client/v3/paths.hpp"
#include "nfs/v3/acl_hints.hpp"
#include "support/printable.hpp"

namespace rpcrdma::client {
namespace {

std::unique_ptr<Channel> make_paths(const Network& network, Url server, const ClientOptions& model,
                                    bool with_fallback) {
  ClientOptions options = one_path_like(model);
  options.connections = model.connections;
  options.hosts = model.hosts;
  options.fallback_port = with_fallback ? model.fallback_port : std::nullopt;
  return std::make_unique<Channel>(network, std::move(server), std::move(options));
}

/// Connects by the named transport, or by the best that works, and says why if that is not RDMA.
Async<Result<Attachment>> open_channel(const Network& network, const ConnectSettings& settings) {
  std::vector<Transport> candidates(1, settings.transport.value_or(Transport::rdma));
  if (!settings.transport) {
    candidates.push_back(Transport::softrdma);
    candidates.push_back(Transport::tcp);
  }
  std::vector<Error> errors;
  for (Transport transport : candidates) {
    Url url{transport, settings.host, settings.port.value_or(default_port(transport))};
    Attachment attachment;
    // With its fallback, the first candidate would always seem to work.
    attachment.channel = make_paths(network, url, settings.rpc, settings.transport.has_value());
    Result<void> connected = co_await attachment.channel->connect();
    const bool wants_fallback = connected && !settings.transport && settings.rpc.fallback_port;
    if (wants_fallback && transport == Transport::tcp && !settings.port) {
      // It starts on its fallback, and moves to the best that this machine has once that works.
      const bool has_device = errors.front().code != ErrorCode::no_device;
      url.transport = transport = has_device ? Transport::rdma : Transport::softrdma;
      url.port = default_port(transport);
    }
    if (wants_fallback && transport != Transport::tcp) {
      attachment.channel = make_paths(network, url, settings.rpc, true);
      connected = co_await attachment.channel->connect();
    }
    if (connected) {
      if (!errors.empty() && transport != Transport::rdma) {
        attachment.fallback_notice =
            fmt::format("using {}, not rdma: {}", to_string(transport), errors.front().message);
      }
      co_return attachment;
    }
    errors.push_back(connected.error());
    if (errors.back().number == EHOSTUNREACH && !peer_of(*attachment.channel)) {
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

Async<void> ask_id_mapping(const ConnectSettings& settings, Attachment& attachment) {
  using nfs::acl_hints::IdMapping;
  if (attachment.root.handle.size() > nfs::v3::FileHandle::kCapacity) {
    co_return;
  }
  Call call = nfs::make_call<IdMapping>(v3::to_wire(attachment.root.handle));
  call.credentials = settings.mounter;
  call.deadline = kStepDeadline;
  call.may_move = true;
  const Result<Reply> reply = co_await attachment.channel->call(std::move(call));
  if (const auto results = reply ? nfs::decode<IdMapping::Results>(reply->results) : std::nullopt) {
    attachment.hides_rights = results->hides_rights;
    attachment.squashes_all = results->squashes_all;
  }
}

void log_fallback(const Attachment& attachment, Logger& logger) {
  logger.write(
      {.level = LogLevel::warn,
       .event = "fallback",
       .message = attachment.fallback_notice,
       .fields = {{"transport", std::string(to_string(attachment.channel->server().transport))}}});
}

}  // namespace

Async<Result<Attachment>> attach(const Network& network, const ConnectSettings& settings) {
  Result<Attachment> attachment = co_await open_channel(network, settings);
  if (!attachment) {
    co_return attachment;
  }
  const Result<void> mounted = co_await negotiate(network, settings, *attachment);
  if (!mounted) {
    co_return mounted.error();
  }
  if (attachment->version == NfsVersion::v3) {
    v3::vet_paths(settings, *attachment);
  }
  co_await ask_id_mapping(settings, *attachment);
  if (!attachment->fallback_notice.empty() && settings.rpc.logger) {
    log_fallback(*attachment, *settings.rpc.logger);
  }
  co_return attachment;
}

Async<Result<Attachment>> attach(EventLoop& loop, const ConnectSettings& settings) {
  const Network network = Network::real(loop);
  co_return co_await attach(network, settings);
}

}  // namespace rpcrdma::client
