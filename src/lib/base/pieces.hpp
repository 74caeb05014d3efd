#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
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

/// Writes XDR words where room is known to be, and returns the end.
template <typename... Words>
std::byte* put_words(std::byte* out, Words... words) {
  static_assert(((sizeof(Words) == 4) && ...));
  ((detail::store_word(out, static_cast<std::uint32_t>(words)), out += 4), ...);
  return out;
}

/// Word `index` of bytes that are known to hold it.
inline std::uint32_t word_at(const std::byte* words, std::size_t index) {
  return detail::load_word<std::uint32_t>(words + 4 * index);
}

// Assigning a Message makes and destroys a temporary list of bulk items. These two do not.

inline void clear(Message& message) {
  message.stream = {};
  if (!message.bulk.empty()) {
    message.bulk.clear();
  }
}

/// `to` must be empty, and `from` is afterwards.
inline void move_into(Message& to, Message& from) {
  to.stream = std::move(from.stream);
  if (!from.bulk.empty()) {
    to.bulk.swap(from.bulk);
  }
}

/// As push_back, which takes several times as long to make room for a first item.
inline void add_bulk(BulkItems& items, std::optional<std::size_t> position, Buffer&& data) {
  if (items.capacity() == 0) {
    BulkItems one(1);
    one.front().position = position;
    one.front().data = std::move(data);
    items.swap(one);
  } else {
    items.push_back({position, std::move(data)});
  }
}

/// An RPC message on its way out. Its header and its body first meet in the send buffer, so the
/// positions of the body's bulk items count from the end of the header.
struct RpcMessage {
  std::size_t size() const { return header.size() + body.size(); }

  /// Writes the plain XDR form, which must fit, and returns its end.
  std::byte* copy_to(std::byte* out) const {
    out = std::copy_n(header.data(), header.size(), out);
    if (body.bulk.empty()) {
      return std::copy_n(body.stream.data(), body.stream.size(), out);
    }
    return out + body.copy_to({out, body.size()});
  }

  std::span<const std::byte> header;
  Message body;
};

/// `header` followed by `body`. Bulk items are shared, not copied.
Message prepend(std::span<const std::byte> header, const Message& body);

/// Removes the first `length` bytes of the stream. No bulk item may sit inside them.
inline void drop_front(Message& message, std::size_t length) {
  message.stream.narrow(length, message.stream.size());
  for (BulkItem& item : message.bulk) {
    if (item.position) {
      *item.position -= length;
    }
  }
}

}  // namespace rpcrdma
