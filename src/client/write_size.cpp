#include "client/write_size.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace rpcrdma::client {
namespace {

/// Every RDMA connection takes a message of this size (RFC 8166 §3.3.3).
constexpr std::size_t kLeastInlineSize = 1024;

/// Room for the transport's header, the largest credentials and a WRITE's other arguments.
constexpr std::size_t kWriteOverhead = 512;

std::size_t inline_write_size(const ClientStatus& status) {
  const std::size_t agreed =
      status.connections.empty() ? 0 : status.connections.front().inline_size;
  return std::max(agreed, kLeastInlineSize) - kWriteOverhead;
}

}  // namespace

bool WriteSize::fall_back_from(std::size_t failed_size) {
  const std::size_t size = inline_write_size(channel_.status());
  if (channel_.server().transport == Transport::tcp || failed_size <= size) {
    return false;
  }
  if (!is_lowered() && logger_) {
    logger_->write({.level = LogLevel::warn,
                    .event = "inline_writes",
                    .message = fmt::format(
                        "a WRITE of {} bytes cannot reach the server, so for {} s data goes "
                        "inline, slowly, {} bytes a call; see the server's log",
                        failed_size, kLoweredFor / std::chrono::seconds(1), size),
                    .fields = {{"size", static_cast<std::int64_t>(size)}}});
  }
  lowered_ = size;
  lowered_until_ = channel_.now() + kLoweredFor;
  return true;
}

}  // namespace rpcrdma::client
