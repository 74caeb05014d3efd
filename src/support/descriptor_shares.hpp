#pragma once

#include <sys/resource.h>

#include <cstddef>

namespace rpcrdma {

/// How a server divides RLIMIT_NOFILE, so that clients who exhaust one kind of descriptor cannot
/// starve the other kinds. A sixteenth is left for running calls and the daemon's own.
struct DescriptorShares {
  std::size_t all = 0;
  std::size_t connections = all / 4;
  std::size_t lock_owners = all / 8 * 3;
  std::size_t held_files = all / 16 * 3;
  std::size_t file_cache = all / 8;
};

inline DescriptorShares descriptor_shares() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return {.all = files.rlim_cur};
}

}  // namespace rpcrdma
