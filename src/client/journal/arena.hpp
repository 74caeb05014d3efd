#pragma once

#include <memory>
#include <unordered_map>

#include "client/journal/cell_pool.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/scheduler.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::client {

/// Raise it for any change that a program of the present layout would misread: to the cells, to a
/// record's fields other than by adding to their end, or to the kinds of record. A live mount can
/// be upgraded only to a program that reads its layout.
inline constexpr std::uint32_t kArenaLayout = 2;

/// At the start of the file.
struct ArenaHeader {
  std::uint64_t magic = 0;
  std::uint32_t layout = 0;
  std::uint32_t workers = 0;  ///< How many have used it.
  std::uint64_t identity_high = 0;
  std::uint64_t identity_low = 0;
};

/// Makes the file of a new, empty arena. It lives in memory, for as long as any process holds it.
Result<UniqueFd> create_arena();

/// Fails unless this program can use the arena. It changes nothing.
Result<ArenaHeader> check_arena(int file);

/// The memory that outlives a mount's worker: the cells of the journal, and the data of writes.
/// Destroying it clears the file. One process at a time may use the file, which must stay open.
class Arena {
 public:
  /// Less than this is copied faster than its memory region is looked up.
  static constexpr std::size_t kLeastRegistered = 16384;

  /// Memory goes back to the system once it has been unused for one to two of these.
  static constexpr Duration kTrimPeriod = std::chrono::seconds(5);

  /// check_arena() must have passed.
  Arena(Scheduler& scheduler, int file);

  const ArenaHeader& header() const noexcept { return header_; }
  CellPool& records() noexcept { return records_; }

  /// With unspecified contents. It may outlive this object, and be dropped on any thread.
  Buffer allocate(std::size_t size);

  /// None unless the bytes are from allocate().
  std::optional<std::uint64_t> location_of(const Buffer& data) const;

  /// Whether so many bytes from the start of `data` lie in one cell, as a record's data must.
  bool is_in_one_cell(const Buffer& data, std::size_t size) const {
    const std::optional<std::uint64_t> location = large_->location_of(data.data());
    return location && large_->find(*location, size);
  }

  /// The same bytes as a registered() buffer, from which RDMA sends with no copy. Each range costs
  /// a registration, so it is empty unless they lie in the first `limit` bytes. It does not keep
  /// the bytes from being reused: hold `data` until the call that carries it is settled.
  Buffer in_place(const Buffer& data, std::size_t limit) const {
    return large_->registered_view(data, limit / CellPool::kRangeSize);
  }

  /// Call it on each use, so that trimming follows.
  void note_use();

  /// For a successor: data that a predecessor allocated, or nothing if it cannot have. Once all is
  /// adopted, end_adoption() frees the rest. Only then may anything be allocated.
  Buffer adopt(std::uint64_t location, std::size_t size);
  void end_adoption();

 private:
  void trim();

  ArenaHeader header_;
  CellPool records_;
  std::shared_ptr<CellPool> small_;
  std::shared_ptr<CellPool> large_;
  std::unordered_map<const std::byte*, Buffer> adopted_;
  Timer trim_timer_;
};

}  // namespace rpcrdma::client
