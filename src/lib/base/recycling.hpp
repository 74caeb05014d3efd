#pragma once

// Standard containers whose memory comes from the recycler.

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "rpcrdma/recycler.hpp"

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define RPCRDMA_ADDRESS_SANITIZER
#endif
#endif

namespace rpcrdma {

/// False under AddressSanitizer, from which reuse would hide a stray access.
#if defined(__SANITIZE_ADDRESS__) || defined(RPCRDMA_ADDRESS_SANITIZER)
inline constexpr bool kReusesMemory = false;
#else
inline constexpr bool kReusesMemory = true;
#endif

template <typename Element>
using RecycledVector = std::vector<Element, detail::RecyclingAllocator<Element>>;

template <typename Element>
using RecycledDeque = std::deque<Element, detail::RecyclingAllocator<Element>>;

template <typename Key, typename Value>
using RecycledMap =
    std::map<Key, Value, std::less<>, detail::RecyclingAllocator<std::pair<const Key, Value>>>;

}  // namespace rpcrdma
