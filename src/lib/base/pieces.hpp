#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "rpcrdma/message.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma {

/// Calls `visit` with each run of bytes of the message's plain XDR form, in order. None is empty.
template <typename Visitor>
void for_each_piece(const Message& message, Visitor visit) {
  static constexpr std::array<std::byte, 3> kPadding{};
  const auto visit_unless_empty = [&](std::span<const std::byte> piece) {
    if (!piece.empty()) {
      visit(piece);
    }
  };
  const std::span<const std::byte> stream = message.stream.bytes();
  std::size_t done = 0;
  for (const BulkItem& item : message.bulk) {
    const std::size_t position =
        std::clamp(item.position.value_or(stream.size()), done, stream.size());
    visit_unless_empty(stream.subspan(done, position - done));
    visit_unless_empty(item.data.bytes());
    visit_unless_empty(std::span(kPadding).first(xdr_padded(item.data.size()) - item.data.size()));
    done = position;
  }
  visit_unless_empty(stream.subspan(done));
}

/// `header` followed by `body`. Bulk items are shared, not copied.
Message prepend(std::span<const std::byte> header, const Message& body);

/// What follows the first `length` bytes of the stream. No bulk item may sit inside them.
Message drop_front(Message message, std::size_t length);

}  // namespace rpcrdma
