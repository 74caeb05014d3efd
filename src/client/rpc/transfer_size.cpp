#include "client/rpc/transfer_size.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace rpcrdma::client {
namespace {

/// Every RDMA connection takes a message of this size (RFC 8166 §3.3.3).
constexpr std::size_t kLeastInlineSize = 1024;

/// Room for the transport's header, the largest credentials and the rest of the call or reply.
constexpr std::size_t kMessageOverhead = 512;

}  // namespace

bool TransferSize::fall_back_from(std::size_t failed_size, std::size_t inline_size) {
  const auto within = [this](std::size_t message_size) {
    return std::min(std::max(message_size, kLeastInlineSize) - kMessageOverhead, full_);
  };
  // An inline message may still be longer than a path's true MTU.
  const std::size_t size = failed_size > within(inline_size) ? within(inline_size) : within(0);
  if (failed_size <= size) {
    return false;
  }
  if (!is_lowered() && logger_) {
    const bool reads = direction_ == Direction::read;
    logger_->write({.level = LogLevel::warn,
                    .event = reads ? "inline_reads" : "inline_writes",
                    .message = fmt::format(
                        "{} bytes cannot be {} the server in one call, so for {} s data goes "
                        "inline, slowly, {} bytes a call; see the server's log, and the path's MTU",
                        failed_size, reads ? "read from" : "written to",
                        kLoweredFor / std::chrono::seconds(1), size),
                    .fields = {{"size", static_cast<std::int64_t>(size)}}});
  }
  lowered_ = size;
  lowered_until_ = clock_.now() + kLoweredFor;
  return true;
}

}  // namespace rpcrdma::client
