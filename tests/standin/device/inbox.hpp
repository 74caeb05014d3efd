#pragma once

// The Sends that a queue pair's card has acknowledged, and its owner has not yet polled.
//
// An inbox has one writer and one reader. The writer changes halves as soon as the reader has
// followed it into the present one. So the pages in use follow the backlog, and a whole half is
// left to fill while the reader is away.

#include "standin/fabric/fabric.hpp"

namespace rpcrdma::standin {

/// Its bytes follow it.
struct Message {
  static constexpr std::uint32_t kInOtherHalf = UINT32_MAX;

  static constexpr std::size_t footprint(std::size_t length) {
    return (sizeof(Message) + length + kCacheLine - 1) / kCacheLine * kCacheLine;
  }
  std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }

  std::uint32_t length;
  std::uint32_t invalidated_rkey;  ///< Or 0.
};

constexpr std::size_t kMaxSend = sizeof(InboxHalf) - 2 * kCacheLine;

inline Message* message_at(Fabric& fabric, const QpRecord& qp, std::uint32_t lap,
                           std::uint32_t offset) {
  return reinterpret_cast<Message*>(&fabric->inboxes[fabric->qps.index_of(qp)][lap % 2][offset]);
}

/// Room for the next message, or null while the inbox is full.
inline Message* reserve_message(Fabric& fabric, QpRecord& qp, std::size_t length) {
  constexpr std::size_t kWorthChanging = 3072;
  const auto fits = [&] {
    return qp.write_offset + Message::footprint(length) + kCacheLine <= sizeof(InboxHalf);
  };
  if ((qp.write_offset >= kWorthChanging || !fits()) &&
      qp.read_lap.load(std::memory_order_acquire) == qp.write_lap) {
    message_at(fabric, qp, qp.write_lap++, std::exchange(qp.write_offset, 0))->length =
        Message::kInOtherHalf;
  }
  return fits() ? message_at(fabric, qp, qp.write_lap, qp.write_offset) : nullptr;
}

inline void publish_message(QpRecord& qp, const Message& message) {
  qp.write_offset += static_cast<std::uint32_t>(Message::footprint(message.length));
  qp.messages.store(qp.messages.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

class InboxReader {
 public:
  std::uint32_t backlog() const { return seen_ - taken_; }

  /// Returns how many messages are new.
  std::uint32_t look(const QpRecord& qp) {
    const std::uint32_t before = std::exchange(seen_, qp.messages.load(std::memory_order_acquire));
    return seen_ - before;
  }

  /// Needs a backlog. The message lasts until the next call.
  Message& take(Fabric& fabric, QpRecord& qp) {
    Message* message = message_at(fabric, qp, lap_, offset_);
    if (message->length == Message::kInOtherHalf) {
      offset_ = 0;
      message = message_at(fabric, qp, ++lap_, 0);
      qp.read_lap.store(lap_, std::memory_order_release);
    }
    offset_ += static_cast<std::uint32_t>(Message::footprint(message->length));
    ++taken_;
    return *message;
  }

 private:
  std::uint32_t seen_ = 0;
  std::uint32_t taken_ = 0;
  std::uint32_t lap_ = 0;
  std::uint32_t offset_ = 0;
};

}  // namespace rpcrdma::standin
