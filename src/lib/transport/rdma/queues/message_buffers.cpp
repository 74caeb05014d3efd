#include "lib/transport/rdma/queues/message_buffers.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "support/errors.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::transport {
namespace {

/// A send buffer is free again within a round trip, while a credit lasts as long as its call.
constexpr std::uint32_t kReceivesPerSend = 3;

std::uint32_t sends_for(std::uint32_t receives) {
  return (receives + kReceivesPerSend - 1) / kReceivesPerSend;
}

}  // namespace

MessageBuffers::~MessageBuffers() {
  if (shared_) {
    shared_->remove_credits(receives_);
  }
}

std::size_t MessageBuffers::size_for(std::uint32_t receives, std::uint32_t buffer_size,
                                     bool is_shared) {
  return round_to_pages(std::size_t{sends_for(receives) + (is_shared ? 0 : receives)} *
                        buffer_size);
}

void MessageBuffers::grow(std::uint32_t receives, BufferPool::Reservation reservation,
                          Function<void(Result<void, Fault>)> on_done) {
  blocks_.grow(sends_for(receives) + (shared_ ? 0 : receives), std::move(reservation),
               [this, receives, done = std::move(on_done)](const InlineBlocks::Buffers& added) {
                 done(added ? adopt(*added, receives) : added.error());
               });
}

Result<void, Fault> MessageBuffers::adopt(std::span<const fabric::Sge> buffers,
                                          std::uint32_t receives) {
  const std::span<const fabric::Sge> sends = buffers.first(sends_for(receives));
  free_for_send_.insert(free_for_send_.end(), sends.begin(), sends.end());
  if (shared_) {
    shared_->add_credits(receives);
    receives_ += receives;
  }
  std::ranges::rotate(posted_,
                      posted_.begin() + static_cast<std::ptrdiff_t>(std::exchange(oldest_, 0)));
  for (const fabric::Sge& buffer : buffers.subspan(sends.size())) {
    if (auto posted = post(buffer); !posted) {
      return posted;
    }
    posted_.push_back(buffer);
    ++receives_;
  }
  return {};
}

Result<void, Fault> MessageBuffers::post(fabric::Sge buffer) {
  if (const int error = endpoint_.post_receive(buffer); error != 0) {
    return Fault{Reason::device_error, error,
                 fmt::format("{} refuses to post a Receive: {}", endpoint_.device().name,
                             describe_errno(error))};
  }
  return {};
}

std::span<const std::byte> MessageBuffers::received(const fabric::ReceiveCompletion& wc) const {
  if (wc.shared_buffer != nullptr) {
    return {wc.shared_buffer, std::min(wc.length, buffer_size_)};
  }
  invariant(!posted_.empty(), "only a posted receive completes");
  return {posted_[oldest_].data, std::min(wc.length, buffer_size_)};
}

Result<void, Fault> MessageBuffers::repost(const fabric::ReceiveCompletion& wc) {
  if (wc.shared_buffer != nullptr) {
    return {};
  }
  const fabric::Sge buffer = posted_[oldest_];
  oldest_ = oldest_ + 1 == posted_.size() ? 0 : oldest_ + 1;
  return post(buffer);
}

std::optional<fabric::Sge> MessageBuffers::take_for_send() {
  if (free_for_send_.empty()) {
    return std::nullopt;
  }
  const fabric::Sge buffer = free_for_send_.back();
  free_for_send_.pop_back();
  return buffer;
}

void MessageBuffers::give_back(fabric::Sge buffer) {
  buffer.length = buffer_size_;
  free_for_send_.push_back(buffer);
}

}  // namespace rpcrdma::transport
