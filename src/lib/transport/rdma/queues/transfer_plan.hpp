#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <span>

#include "lib/fabric/fabric.hpp"

namespace rpcrdma::transport {

/// A call seldom needs more than a bind for each of its three parts.
using WrList = boost::container::small_vector<fabric::WorkRequest, 3>;

/// The most that one work request may hold. Both limits are at least 1.
struct WrLimits {
  std::uint32_t max_sges = 1;
  std::uint32_t max_length = 0;
};

/// Adds to `wrs` the Reads or Writes that pair the bytes of `local` with those of `remote`, in
/// order, until either runs out. The two lists need not line up anywhere: a WR ends where its
/// remote segment does, or sooner if the shape says so, and there are as many as that takes.
void plan_transfer(fabric::Opcode opcode, std::span<const fabric::Sge> local,
                   std::span<const fabric::RdmaSegment> remote, WrLimits shape, WrList& wrs);

}  // namespace rpcrdma::transport
