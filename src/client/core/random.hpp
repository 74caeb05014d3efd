#pragma once

#include <random>

namespace rpcrdma::client {

/// For verifiers and names that must differ from those of every other mount.
inline std::mt19937_64 seeded_at_random() {
  std::random_device device;
  std::seed_seq seed{device(), device(), device(), device()};
  return std::mt19937_64(seed);
}

}  // namespace rpcrdma::client
