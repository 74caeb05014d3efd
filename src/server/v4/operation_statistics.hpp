#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

#include "nfs/v4/compound.hpp"
#include "rpcrdma/status.hpp"
#include "server/vfs/striped.hpp"

namespace rpcrdma::server::v4 {

/// Returns whichever of two operations the statistics count their COMPOUND under.
nfs::v4::Opcode main_of(nfs::v4::Opcode earlier, nfs::v4::Opcode later) noexcept;

/// What the RPC layer cannot count, since to it every COMPOUND is alike. Thread-safe.
class OperationStatistics {
 public:
  void count_call(nfs::v4::Opcode main, std::size_t argument_bytes, std::size_t result_bytes,
                  Duration latency);
  void count_duplicate() noexcept { ++duplicates_; }

  /// Puts a row for each main operation, numbered by its opcode, in place of COMPOUND's.
  void amend(ServerStatus& status) const;

 private:
  using Rows = std::map<nfs::v4::Opcode, ProcedureStatus>;

  struct alignas(kCacheLineSize) Part {
    std::mutex mutex;
    Rows rows;
  };

  storage::PerProcessor<Part> parts_;
  std::atomic<std::uint64_t> duplicates_ = 0;
};

}  // namespace rpcrdma::server::v4
