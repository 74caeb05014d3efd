#pragma once

// What every READ and WRITE allocates comes from the library's recycler, so that a warm mount
// seldom calls malloc.

#include <functional>
#include <list>
#include <map>
#include <vector>

#include "rpcrdma/recycler.hpp"

namespace rpcrdma::client {

using rpcrdma::detail::Recycled;
using rpcrdma::detail::RecyclingAllocator;

template <typename Element>
using PooledVector = std::vector<Element, RecyclingAllocator<Element>>;

template <typename Element>
using PooledList = std::list<Element, RecyclingAllocator<Element>>;

template <typename Key, typename Value>
using PooledMap =
    std::map<Key, Value, std::less<>, RecyclingAllocator<std::pair<const Key, Value>>>;

/// The base of a promise type, whose coroutine frames it pools. Recycled will not do: a coroutine
/// offers its own parameters to any operator new that takes more than a size.
struct PooledFrame {
  // NOLINTNEXTLINE(misc-new-delete-overloads,cert-dcl54-cpp): the sized delete is its partner.
  static void* operator new(std::size_t size) { return rpcrdma::detail::allocate_block(size); }
  static void operator delete(void* frame, std::size_t size) noexcept {
    rpcrdma::detail::free_block(frame, size);
  }
};

}  // namespace rpcrdma::client
