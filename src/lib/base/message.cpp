#include "rpcrdma/message.hpp"

#include <algorithm>

#include "lib/base/pieces.hpp"

namespace rpcrdma {

Message Message::share() const {
  Message shared{.stream = stream.share()};
  for (const BulkItem& item : bulk) {
    add_bulk(shared.bulk, item.position, item.data.share());
  }
  return shared;
}

std::size_t Message::copy_to(std::span<std::byte> destination) const noexcept {
  std::size_t copied = 0;
  for_each_piece(*this, [&](std::span<const std::byte> piece) {
    const std::size_t length = std::min(piece.size(), destination.size() - copied);
    std::copy_n(piece.data(), length, destination.data() + copied);
    copied += length;
  });
  return copied;
}

Message prepend(std::span<const std::byte> header, const Message& body) {
  Message whole = body.share();
  whole.stream = Buffer::allocate(header.size() + body.stream.size());
  std::ranges::copy(body.stream.bytes(),
                    std::copy_n(header.data(), header.size(), whole.stream.data()));
  for (BulkItem& item : whole.bulk) {
    if (item.position) {
      *item.position += header.size();
    }
  }
  return whole;
}

}  // namespace rpcrdma
