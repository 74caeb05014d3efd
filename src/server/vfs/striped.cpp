#include "server/vfs/striped.hpp"

#include <unistd.h>

#include <algorithm>

#include "support/processors.hpp"

namespace rpcrdma::storage {

std::size_t usable_processors() {
  static const std::size_t count = usable_processor_count(allowed_processors());
  return count;
}

std::size_t configured_processors() {
  constexpr long kMost = 256;
  static const long count = std::clamp(::sysconf(_SC_NPROCESSORS_CONF), 1L, kMost);
  return static_cast<std::size_t>(count);
}

}  // namespace rpcrdma::storage
