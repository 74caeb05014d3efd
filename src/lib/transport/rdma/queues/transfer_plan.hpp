#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lib/fabric/fabric.hpp"

namespace rpcrdma::transport {

/// The most that one work request may hold. Both limits are at least 1.
struct WorkShape {
  std::uint32_t max_segments = 1;
  std::uint32_t max_length = 0;
};

/// Adds to `works` the Reads or Writes that pair the bytes of `local` with those of `remote`, in
/// order, until either runs out. The two lists need not line up anywhere: a request ends where its
/// remote segment does, or sooner if the shape says so, and there are as many as that takes.
void plan_transfer(fabric::Opcode opcode, std::span<const fabric::LocalSegment> local,
                   std::span<const fabric::RemoteSegment> remote, WorkShape shape,
                   std::vector<fabric::Work>& works);

}  // namespace rpcrdma::transport
