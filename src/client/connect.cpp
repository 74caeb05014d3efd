#include "client/connect.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <vector>

#include "client/negotiation.hpp"
#include "client/v3_paths.hpp"
#include "support/printable.hpp"

namespace rpcrdma::client {
namespace {

ClientOptions one_path_like(const ClientOptions& model) {
  return {.logger = model.logger,
          .family = model.family,
          .reserved_port = model.reserved_port,
          .traffic_class = model.traffic_class,
          .memory_registration = model.memory_registration,
          .memory_budget = model.memory_budget,
          .reply_timeout = model.reply_timeout,
          .max_retries = model.max_retries,
          .silence_timeout = model.silence_timeout,
          .idle_timeout = model.idle_timeout};
}

std::unique_ptr<Channel> make_paths(EventLoop& loop, Url server, const ClientOptions& model,
                                    bool with_fallback) {
  ClientOptions options = one_path_like(model);
  options.connections = model.connections;
  options.hosts = model.hosts;
  options.fallback_port = with_fallback ? model.fallback_port : std::nullopt;
  return std::make_unique<Channel>(loop, std::move(server), std::move(options));
}

/// Connects by the named transport, or by the best that works, and says why if that is not RDMA.
Async<Result<Attachment>> open_channel(EventLoop& loop, const ConnectSettings& settings) {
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
    attachment.channel = make_paths(loop, url, settings.rpc, settings.transport.has_value());
    Result<void> connected = co_await attachment.channel->connect();
    const bool wants_fallback = connected && !settings.transport && settings.rpc.fallback_port;
    if (wants_fallback && transport == Transport::tcp && !settings.port) {
      // It starts on its fallback, and moves to the best that this machine has once that works.
      const bool has_device = errors.front().code != ErrorCode::no_device;
      url.transport = transport = has_device ? Transport::rdma : Transport::softrdma;
      url.port = default_port(transport);
    }
    if (wants_fallback && transport != Transport::tcp) {
      attachment.channel = make_paths(loop, url, settings.rpc, true);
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

void log_fallback(const Attachment& attachment, Logger& logger) {
  logger.write(
      {.level = LogLevel::warn,
       .event = "fallback",
       .message = attachment.fallback_notice,
       .fields = {{"transport", std::string(to_string(attachment.channel->server().transport))}}});
}

}  // namespace

std::string_view to_string(NfsVersion version) noexcept {
  constexpr std::array<std::string_view, 3> kNames{"3", "4.1", "4.2"};
  return kNames[static_cast<std::size_t>(version)];
}

std::optional<Duration> patience_of(const ClientOptions& rpc) {
  if (!rpc.max_retries) {
    return std::nullopt;
  }
  Duration total{};
  for (std::uint32_t attempt = 1; attempt <= *rpc.max_retries + 1; ++attempt) {
    total += std::min<Duration>(rpc.reply_timeout * attempt, std::chrono::minutes(10));
  }
  return total;
}

std::optional<Address> peer_of(const Channel& channel) {
  if (const std::optional<ConnectionStatus> first = channel.first_connection()) {
    return first->peer;
  }
  const ClientStatus status = channel.status();
  std::optional<Address> peer;
  for (const ConnectionStatus& connection : status.connections) {
    if (connection.state == ConnectionState::connected) {
      return connection.peer;
    }
    if (!peer && connection.peer.family() != AddressFamily::any) {
      peer = connection.peer;
    }
  }
  return peer;
}

std::unique_ptr<Channel> make_channel(EventLoop& loop, Url server,
                                      const ConnectSettings& settings) {
  return std::make_unique<Channel>(loop, std::move(server), one_path_like(settings.rpc));
}

Async<Result<Attachment>> attach(EventLoop& loop, const ConnectSettings& settings) {
  Result<Attachment> attachment = co_await open_channel(loop, settings);
  if (!attachment) {
    co_return attachment;
  }
  const Result<void> mounted = co_await negotiate(loop, settings, *attachment);
  if (!mounted) {
    co_return mounted.error();
  }
  if (attachment->version == NfsVersion::v3) {
    v3::vet_paths(settings, *attachment);
  }
  if (!attachment->fallback_notice.empty() && settings.rpc.logger) {
    log_fallback(*attachment, *settings.rpc.logger);
  }
  co_return attachment;
}

}  // namespace rpcrdma::client
