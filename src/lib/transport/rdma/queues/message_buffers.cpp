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

std::size_t MessageBuffers::size_for(std::uint32_t receives, std::uint32_t buffer_size) {
  return round_to_pages(std::size_t{receives + sends_for(receives)} * buffer_size);
}

Result<void, Fault> MessageBuffers::grow(std::uint32_t receives,
                                         BufferPool::Reservation reservation) {
  const std::uint32_t sends = sends_for(receives);
  auto memory = RegisteredPages::create(domain_, size_for(receives), {.local_write = true},
                                        Pages::Lifetime::long_lived);
  if (!memory) {
    return memory.error();
  }
  blocks_.push_back({std::move(reservation), std::move(*memory)});

  const RegisteredPages& block = blocks_.back().memory;
  for (std::size_t index = 0; index < sends + receives; ++index) {
    const fabric::Sge buffer{block.pages.bytes().data() + index * buffer_size_, buffer_size_,
                             block.region->lkey()};
    if (index < sends) {
      free_for_send_.push_back(buffer);
    } else if (auto posted = post(buffer); !posted) {
      return posted;
    }
  }
  return {};
}

Result<void, Fault> MessageBuffers::post(fabric::Sge buffer) {
  if (const int error = endpoint_.post_receive(buffer); error != 0) {
    return Fault{Reason::device_error, error,
                 fmt::format("{} refuses to post a Receive: {}", endpoint_.device().name,
                             describe_errno(error))};
  }
  posted_.push_back(buffer);
  return {};
}

Result<Buffer, Fault> MessageBuffers::take_received(std::uint32_t length) {
  invariant(!posted_.empty(), "only a posted receive completes");
  const fabric::Sge buffer = posted_.front();
  posted_.pop_front();
  Buffer message = Buffer::copy_of({buffer.data, std::min(length, buffer.length)});
  if (const auto posted = post(buffer); !posted) {
    return posted.error();
  }
  return message;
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
