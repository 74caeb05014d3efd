#pragma once

// All the registered memory of one client or server, under one budget and behind one fair queue.
//
// A call borrows everything that it needs in one loan, so nobody holds memory while waiting for
// more. The loan ends when the device is done with it; the bytes then live on as an ordinary Buffer
// for as long as the application likes. If it keeps them while others wait, their slab is
// deregistered and a fresh one takes its place, so that no application can starve the pool.
//
// The application's own registered() memory is a guest here: it counts against the same budget,
// never waits, and its registration is dropped whenever it is idle and the room is wanted.

#include <cstddef>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <variant>

#include "lib/base/storage.hpp"
#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/slab.hpp"
#include "rpcrdma/buffer.hpp"
#include "rpcrdma/scheduler.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::transport {

class BufferPool {
 public:
  class Zone;
  class Loan;
  class Borrower;
  class Reservation;

  /// The borrower is in the queue, and will be told when to ask again.
  struct Queued {};

  /// A fault means that nothing outstanding could help: asking again is futile for now.
  using Answer = std::variant<Loan, Queued, Fault>;

  using Admission = std::variant<Reservation, Queued, Fault>;

  BufferPool(Scheduler& scheduler, std::size_t budget, std::size_t slab_size);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// Lowers the budget to what the process may lock. Fails if that cannot carry one full transfer.
  Result<void, Fault> fit_within(std::size_t lockable_bytes);

  /// Counts memory that is registered elsewhere, for inline messages, against the budget, if the
  /// budget can easily spare it.
  std::optional<Reservation> reserve_spare(std::size_t size);

  /// A loan of `bytes` themselves, if they are registered() memory and there is room; otherwise
  /// they must be copied. Unless `access` opens them to the peer, the registration is kept for
  /// the next time, so each zone must always be asked for the same.
  std::optional<Loan> lend_in_place(const Zone& zone, const Buffer& bytes, fabric::Access access);
  void count_in_place() { ++in_place_; }

  /// The most that can be on loan at once.
  std::size_t capacity() const;

  /// What a loan of that size keeps from others, with the gap that it may leave in its slab.
  std::size_t footprint(std::size_t size) const;

  /// Whether new connections can still reserve that much, if need be after a wait.
  bool has_room_to_reserve(std::size_t size) const;

  bool has_queue() const { return !queue_.empty(); }
  MemoryStatus status();

 private:
  struct Returns;
  class Lease;

  struct Entry {
    std::shared_ptr<Slab> slab;
    const Zone* zone = nullptr;
    std::size_t loans = 0;
    bool used_lately = true;
    bool is_for_one_loan = false;
    bool is_guest = false;
    std::weak_ptr<const std::span<std::byte>> range;  ///< Of a guest that is kept.
  };
  using Entries = std::list<Entry>;

  bool can_reserve(std::size_t size);
  Answer lend(const Zone& zone, fabric::Access access, std::size_t size);
  Loan lend_from(Entries::iterator entry, std::span<std::byte> run);
  Loan open_loan(Entries::iterator entry, Buffer bytes);
  std::optional<Entries::iterator> add_guest(const Zone& zone, std::span<std::byte> bytes,
                                             fabric::Access access);
  Entries::iterator add_entry(Entry entry);
  Result<Entries::iterator, Fault> add_slab(const Zone& zone, fabric::Access access,
                                            std::size_t size);
  bool make_room(std::size_t size, std::size_t limit);
  void end_loan(Entries::iterator entry);
  void retire(Entries::iterator entry);
  template <typename Predicate>
  void retire_unlent(Predicate is_wanted);
  void collect_returns();
  void await_returns();
  void serve_queue_soon();
  void serve_queue();
  void shrink();

  std::size_t budget_;
  std::size_t slab_size_;
  Entries entries_;
  std::size_t in_slabs_ = 0;
  std::size_t reserved_ = 0;
  std::size_t spared_ = 0;  ///< The part of `reserved_` that reserve_spare() gave.
  std::size_t loans_ = 0;
  std::size_t guests_ = 0;
  std::size_t in_guests_ = 0;  ///< A part of `in_slabs_`.
  std::uint64_t in_place_ = 0;
  std::deque<Borrower*> queue_;
  std::shared_ptr<Returns> returns_;
  Timer next_turn_;
  Timer reclaim_;
  Timer shrink_;
};

/// The slabs that are registered in one domain in one way. It must outlive its loans.
class BufferPool::Zone {
 public:
  /// With no `access`, each loan is registered afresh as its borrower asks, and revoked at its end.
  Zone(BufferPool& pool, std::shared_ptr<fabric::Domain> domain,
       std::optional<fabric::Access> access)
      : pool_(pool), domain_(std::move(domain)), access_(access) {}
  Zone(const Zone&) = delete;
  Zone& operator=(const Zone&) = delete;
  ~Zone();

  const std::shared_ptr<fabric::Domain>& domain() const { return domain_; }

 private:
  friend class BufferPool;

  BufferPool& pool_;
  std::shared_ptr<fabric::Domain> domain_;
  std::optional<fabric::Access> access_;
};

/// Memory that is certain to stay registered. Loop thread only, unlike shares of its buffer.
class BufferPool::Loan {
 public:
  Loan() = default;
  Loan(Loan&& other) noexcept { *this = std::move(other); }
  Loan& operator=(Loan&& other) noexcept;
  ~Loan();

  const Buffer& buffer() const { return buffer_; }
  const fabric::Region& region() const { return *entry_->slab->region(); }
  bool contains(std::span<const std::byte> bytes) const;

  /// `bytes` must lie within the loan.
  fabric::LocalSegment segment(std::span<std::byte> bytes) const {
    return {bytes.data(), static_cast<std::uint32_t>(bytes.size()), region().local_key()};
  }

 private:
  friend class BufferPool;

  BufferPool* pool_ = nullptr;
  Entries::iterator entry_;
  Buffer buffer_;
};

/// One connection's place in the queue. It goes to the back after each loan, so that connections
/// take turns however many calls each has waiting.
class BufferPool::Borrower {
 public:
  /// `on_turn` should ask again, and must not destroy the borrower.
  Borrower(BufferPool& pool, Task on_turn) : pool_(pool), on_turn_(std::move(on_turn)) {}
  Borrower(const Borrower&) = delete;
  Borrower& operator=(const Borrower&) = delete;
  ~Borrower() { leave_queue(); }

  /// `access` matters only in a zone that registers each loan afresh.
  Answer borrow(const Zone& zone, std::size_t size, fabric::Access access = {});

  /// Reserves what a new connection cannot do without. It queues only if loans must end first.
  Admission reserve(std::size_t size);
  void leave_queue();

 private:
  friend class BufferPool;

  bool is_first() const { return pool_.queue_.empty() || pool_.queue_.front() == this; }
  void join_queue();

  BufferPool& pool_;
  Task on_turn_;
  bool queued_ = false;
  bool refused_ = false;  ///< It has asked since its turn came, and the pool had nothing.
};

class BufferPool::Reservation {
 public:
  Reservation(BufferPool& pool, std::size_t size, bool is_spare = false)
      : pool_(pool), size_(size), is_spare_(is_spare) {
    pool_.reserved_ += size_;
    pool_.spared_ += is_spare_ ? size_ : 0;
  }
  Reservation(Reservation&& other) noexcept
      : pool_(other.pool_), size_(std::exchange(other.size_, 0)), is_spare_(other.is_spare_) {}
  ~Reservation() {
    pool_.reserved_ -= size_;
    pool_.spared_ -= is_spare_ ? size_ : 0;
    pool_.serve_queue_soon();
  }

 private:
  BufferPool& pool_;
  std::size_t size_;
  bool is_spare_;
};

}  // namespace rpcrdma::transport
