#pragma once

#include <atomic>

#include "client/journal/journal.hpp"

namespace rpcrdma::client {

/// A large cell that the data of successive writes is read into, end to end. Writes that follow one
/// another in a file then make one WRITE with no copy.
///
/// Any one of them keeps the whole cell alive, so only kMaxAlive exist at a time.
class WriteSlab {
 public:
  static constexpr std::size_t kSize = CellPool::kLargestCell - CellPool::kHeadroom;
  static constexpr std::size_t kMaxAlive = 48;

  explicit WriteSlab(Journal& journal) noexcept : journal_(journal) {}

  /// What is left of the open slab, if there is one.
  std::span<std::byte> room() const noexcept {
    return saved_.data().bytes().subspan(saved_.word());
  }

  /// The first `size` bytes of the room. advance() then takes them out of it.
  Buffer peek(std::size_t size) const { return saved_.data().slice(saved_.word(), size); }
  void advance(std::size_t size) { saved_.set_word(saved_.word() + size); }

  /// Replaces the slab with an empty one, or at the limit with none.
  void open();
  void close() noexcept { saved_.erase(); }

  void inherit() { saved_ = journal_.inherit_one(RecordKind::write_slab); }

 private:
  Journal& journal_;
  Record saved_;
  std::shared_ptr<std::atomic<std::size_t>> alive_ = std::make_shared<std::atomic<std::size_t>>(0);
};

}  // namespace rpcrdma::client
