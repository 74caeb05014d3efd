#pragma once

#include <algorithm>
#include <boost/circular_buffer.hpp>
#include <cstddef>
#include <utility>

namespace rpcrdma::fabric {

/// A queue that keeps its storage, where std::deque allocates and frees as its items pass through.
template <typename Item>
using Ring = boost::circular_buffer<Item>;

/// Adds at the back. A full ring grows, where its own push_back would drop the oldest item.
template <typename Item>
void append(Ring<Item>& ring, Item item) {
  if (ring.full()) [[unlikely]] {
    ring.set_capacity(std::max<std::size_t>(2 * ring.capacity(), 4));
  }
  ring.push_back(std::move(item));
}

}  // namespace rpcrdma::fabric
