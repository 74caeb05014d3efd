#include "lib/transport/memory/buffer_pool.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <functional>
#include <mutex>

#include "support/invariant.hpp"
#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;

/// A slab that served nothing for one such period is given back to the system.
constexpr Duration kShrinkPeriod = 5s;

/// How long the application may hold memory that others are queued for, before its slab is
/// replaced. A worker thread that is about to drop its buffer should not cost a registration.
constexpr Duration kReclaimDelay = 20ms;

/// One slab for a full transfer, and as much again for inline messages.
constexpr std::size_t kMinimumSlabs = 2;

/// Entries are searched linearly, and a device has only so many MRs.
constexpr std::size_t kMaxUserMrs = 256;

}  // namespace

/// The one part of the pool that other threads touch, and that outlives it.
struct BufferPool::Returns {
  struct Run {
    std::shared_ptr<Slab> slab;
    std::span<std::byte> bytes;
  };

  std::mutex mutex;
  Scheduler* scheduler = nullptr;
  BufferPool* pool = nullptr;  ///< Null once the pool is gone.
  std::vector<Run> runs;
  bool awaited = false;
};

/// Keeps a run of pages for the Buffers that share it.
class BufferPool::RunStorage final : public detail::Storage {
 public:
  RunStorage(std::shared_ptr<Returns> returns, Returns::Run run)
      : returns_(std::move(returns)), run_(std::move(run)) {}

 private:
  ~RunStorage() override = default;

  void release() noexcept override {
    if (const std::scoped_lock lock(returns_->mutex); returns_->pool != nullptr) {
      returns_->runs.push_back(std::move(run_));
      if (std::exchange(returns_->awaited, false)) {
        returns_->scheduler->post([returns = returns_] {
          if (returns->pool != nullptr) {
            returns->pool->serve_queue();
          }
        });
      }
    }
    delete this;
  }

  std::shared_ptr<Returns> returns_;
  Returns::Run run_;
};

BufferPool::BufferPool(Scheduler& scheduler, std::size_t budget, std::size_t slab_size)
    : budget_(budget),
      slab_size_(slab_size),
      returns_(std::make_shared<Returns>()),
      next_turn_(scheduler),
      reclaim_(scheduler),
      shrink_(scheduler) {
  returns_->scheduler = &scheduler;
  returns_->pool = this;
}

BufferPool::~BufferPool() {
  invariant(entries_.empty() && reserved_ == 0, "connections end before their pool");
  const std::scoped_lock lock(returns_->mutex);
  returns_->pool = nullptr;
  returns_->runs.clear();
}

Result<void, Fault> BufferPool::fit_within(std::size_t lockable_bytes) {
  const std::size_t minimum = kMinimumSlabs * slab_size_;
  if (budget_ < minimum) {
    return Fault{
        Reason::local_error, ENOMEM,
        fmt::format("the memory budget is {} and RDMA needs {}; raise it (membudget= for a "
                    "mount, --memory-budget for rpcrdmad)",
                    format_bytes(budget_), format_bytes(minimum))};
  }
  // Devices lock their queues too, and those count against the same limit.
  const std::size_t usable = lockable_bytes - lockable_bytes / 8;
  if (usable < minimum) {
    return Fault{
        Reason::local_error, ENOMEM,
        fmt::format("the locked-memory limit is {} and RDMA needs {}; raise it (ulimit -l, "
                    "or LimitMEMLOCK= in a systemd unit)",
                    format_bytes(lockable_bytes), format_bytes(minimum + slab_size_ / 2))};
  }
  budget_ = std::min(budget_, usable);
  return {};
}

std::size_t BufferPool::capacity() const { return budget_ - std::max(reserved_, budget_ / 4); }

std::size_t BufferPool::footprint(std::size_t size) const {
  return size == 0 || size >= slab_size_ ? size : std::bit_ceil(round_to_pages(size));
}

/// A quarter of the budget is set aside for inline buffers. New connections may take more, since a
/// server that cannot be reached is worse than a slow one; but idle connections must leave some
/// memory for the busy ones.
bool BufferPool::has_room_to_reserve(std::size_t size) const {
  return reserved_ + size + std::max(slab_size_, budget_ / 8) <= budget_;
}

bool BufferPool::can_reserve(std::size_t size) {
  collect_returns();
  return make_room(size, budget_ - std::min(budget_, reserved_));
}

std::optional<BufferPool::Reservation> BufferPool::reserve_spare(std::size_t size) {
  // Growth is counted apart, so that many idle connections do not keep the busy ones from gaining
  // credits.
  if (spared_ + size > budget_ / 8 || reserved_ + size > budget_ / 8 * 3 || !can_reserve(size)) {
    return std::nullopt;
  }
  return Reservation(*this, size, true);
}

MemoryStatus BufferPool::status() {
  collect_returns();
  MemoryStatus memory{.registered = in_slabs_ + reserved_, .in_place = in_place_};
  for (const Entry& entry : entries_) {
    memory.in_use +=
        entry.is_user_mr && entry.allocations > 0 ? entry.slab->size() : entry.slab->taken();
  }
  return memory;
}

BufferPool::AllocateResult BufferPool::try_allocate(const MrPool& mr_pool,
                                                    fabric::AccessFlags access, std::size_t size) {
  collect_returns();
  for (auto entry = entries_.begin(); mr_pool.access_ && entry != entries_.end(); ++entry) {
    if (entry->mr_pool == &mr_pool) {
      if (const auto run = entry->slab->take(size)) {
        return allocate_from(entry, *run);
      }
    }
  }
  const std::size_t needed = round_to_pages(size);
  if (needed > capacity()) {
    return Fault{Reason::local_error, ENOMEM,
                 fmt::format("a transfer of {} does not fit the memory budget of {}; raise it, and "
                             "the locked-memory limit",
                             format_bytes(size), format_bytes(budget_))};
  }
  const std::size_t preferred = mr_pool.access_ ? std::max(needed, slab_size_) : needed;
  auto entry = add_slab(mr_pool, mr_pool.access_.value_or(access), preferred);
  if (!entry && allocations_ == 0) {
    // No completion is coming to help. Give up every slab, and ask for no more than is needed.
    retire_unused([](const Entry&) { return true; });
    entry = add_slab(mr_pool, mr_pool.access_.value_or(access), needed);
    if (!entry) {
      return entry.error();
    }
  }
  if (!entry) {
    return Queued{};
  }
  return allocate_from(*entry, *(*entry)->slab->take(size));
}

BufferPool::Allocation BufferPool::allocate_from(Entries::iterator entry,
                                                 std::span<std::byte> run) {
  return begin_allocation(entry, (new RunStorage(returns_, {entry->slab, run}))->make_buffer(run));
}

BufferPool::Allocation BufferPool::begin_allocation(Entries::iterator entry, Buffer bytes) {
  ++entry->allocations;
  ++allocations_;
  entry->used_lately = true;
  Allocation allocation;
  allocation.pool_ = this;
  allocation.entry_ = entry;
  allocation.buffer_ = std::move(bytes);
  return allocation;
}

std::optional<BufferPool::Allocation> BufferPool::use_in_place(const MrPool& mr_pool,
                                                               const Buffer& bytes,
                                                               fabric::AccessFlags access) {
  const detail::RegisteredRange range = detail::Storage::registered_range_of(bytes);
  if (!range) {
    return std::nullopt;
  }
  if (!access.remote_read && !access.remote_write) {
    const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.mr_pool == &mr_pool && !entry.range.owner_before(range) &&
             !range.owner_before(entry.range);
    });
    if (known != entries_.end()) {
      return begin_allocation(known, bytes.share());
    }
    if (const auto whole = add_user_mr(mr_pool, *range, access)) {
      (*whole)->range = range;
      return begin_allocation(*whole, bytes.share());
    }
  }
  const auto part = add_user_mr(mr_pool, bytes.bytes(), access);
  if (!part) {
    return std::nullopt;
  }
  (*part)->is_single_use = true;
  return begin_allocation(*part, bytes.share());
}

/// User MRs get half of the pool at most, and none of it while others are queued.
std::optional<BufferPool::Entries::iterator> BufferPool::add_user_mr(const MrPool& mr_pool,
                                                                     std::span<std::byte> bytes,
                                                                     fabric::AccessFlags access) {
  const std::size_t size =
      round_to_pages(reinterpret_cast<std::uintptr_t>(bytes.data()) % kPageSize + bytes.size());
  if (has_queue() || size > capacity() / 2) {
    return std::nullopt;
  }
  const auto is_crowded = [&] {
    return user_mrs_ >= kMaxUserMrs || in_user_mrs_ + size > capacity() / 2;
  };
  retire_unused([](const Entry& entry) { return entry.is_user_mr && entry.range.expired(); });
  retire_unused([&](const Entry& entry) { return entry.is_user_mr && is_crowded(); });
  collect_returns();
  if (is_crowded() || !make_room(size, capacity())) {
    return std::nullopt;
  }
  auto region = mr_pool.domain_->register_memory(bytes, access);
  if (!region) {
    return std::nullopt;
  }
  ++user_mrs_;
  in_user_mrs_ += size;
  return add_entry({.slab = std::make_shared<Slab>(std::move(*region), size),
                    .mr_pool = &mr_pool,
                    .is_user_mr = true});
}

Result<BufferPool::Entries::iterator, Fault> BufferPool::add_slab(const MrPool& mr_pool,
                                                                  fabric::AccessFlags access,
                                                                  std::size_t size) {
  if (!make_room(size, capacity())) {
    return Fault{Reason::local_error, ENOMEM, "the memory budget is spent"};
  }
  auto memory = RegisteredPages::create(*mr_pool.domain_, size, access);
  if (!memory) {
    return memory.error();
  }
  return add_entry({.slab = std::make_shared<Slab>(std::move(*memory)),
                    .mr_pool = &mr_pool,
                    .is_single_use = !mr_pool.access_});
}

BufferPool::Entries::iterator BufferPool::add_entry(Entry entry) {
  in_slabs_ += entry.slab->size();
  if (!shrink_.armed()) {
    shrink_.start(kShrinkPeriod, [this] { shrink(); });
  }
  return entries_.insert(entries_.end(), std::move(entry));
}

/// Retires empty slabs until `size` more bytes fit under `limit`.
bool BufferPool::make_room(std::size_t size, std::size_t limit) {
  const auto is_over = [&] { return in_slabs_ + size > limit; };
  retire_unused([&](const Entry& entry) { return is_over() && entry.slab->taken() == 0; });
  return !is_over();
}

void BufferPool::end_allocation(Entries::iterator entry) {
  --entry->allocations;
  --allocations_;
  if (entry->is_single_use) {
    retire(entry);
  }
  serve_queue_soon();
}

void BufferPool::retire(Entries::iterator entry) {
  invariant(entry->allocations == 0, "no slab is deregistered while the device uses it");
  entry->slab->deregister();
  in_slabs_ -= entry->slab->size();
  if (entry->is_user_mr) {
    --user_mrs_;
    in_user_mrs_ -= entry->slab->size();
  }
  entries_.erase(entry);
}

template <typename Predicate>
void BufferPool::retire_unused(Predicate is_wanted) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; entry->allocations == 0 && is_wanted(*entry)) {
      retire(entry);
    }
  }
}

void BufferPool::collect_returns() {
  const std::scoped_lock lock(returns_->mutex);
  for (const Returns::Run& run : returns_->runs) {
    run.slab->give_back(run.bytes);
  }
  returns_->runs.clear();
}

void BufferPool::serve_queue_soon() {
  if (!queue_.empty() && !next_turn_.armed()) {
    next_turn_.start({}, [this] { serve_queue(); });
  }
}

void BufferPool::serve_queue() {
  for (std::size_t turns = queue_.size(); turns > 0 && !queue_.empty(); --turns) {
    MemoryWaiter& first = *queue_.front();
    first.refused_ = false;
    first.on_turn_();
    if (!queue_.empty() && queue_.front() == &first) {
      if (first.refused_) {
        return;
      }
      first.leave_queue();
    }
  }
  serve_queue_soon();
}

void BufferPool::shrink() {
  collect_returns();
  retire_unused([](const Entry& entry) { return !entry.used_lately; });
  for (Entry& entry : entries_) {
    entry.used_lately = false;
  }
  serve_queue_soon();
  if (!entries_.empty()) {
    shrink_.start(kShrinkPeriod, [this] { shrink(); });
  }
}

BufferPool::MrPool::~MrPool() {
  pool_.retire_unused([this](const Entry& entry) { return entry.mr_pool == this; });
  pool_.serve_queue_soon();
}

BufferPool::Allocation& BufferPool::Allocation::operator=(Allocation&& other) noexcept {
  if (BufferPool* pool = std::exchange(pool_, std::exchange(other.pool_, nullptr))) {
    pool->end_allocation(entry_);
  }
  entry_ = other.entry_;
  buffer_ = std::move(other.buffer_);
  return *this;
}

BufferPool::Allocation::~Allocation() {
  if (pool_ != nullptr) {
    pool_->end_allocation(entry_);
  }
}

bool BufferPool::Allocation::contains(std::span<const std::byte> bytes) const {
  const std::less_equal<const std::byte*> ordered;
  return ordered(buffer_.data(), bytes.data()) &&
         ordered(bytes.data() + bytes.size(), buffer_.data() + buffer_.size());
}

BufferPool::AllocateResult BufferPool::MemoryWaiter::allocate(const MrPool& mr_pool,
                                                              std::size_t size,
                                                              fabric::AccessFlags access) {
  AllocateResult answer =
      is_first() ? pool_.try_allocate(mr_pool, access, size) : AllocateResult(Queued{});
  if (std::holds_alternative<Queued>(answer)) {
    join_queue();
  } else {
    leave_queue();
  }
  return answer;
}

BufferPool::ReserveResult BufferPool::MemoryWaiter::reserve(std::size_t size) {
  if (!pool_.has_room_to_reserve(size)) {
    leave_queue();
    return Fault{Reason::local_error, ENOMEM,
                 fmt::format("the memory budget of {} has no room for another connection; raise "
                             "it, and the locked-memory limit",
                             format_bytes(pool_.budget_))};
  }
  if (!pool_.can_reserve(size)) {
    join_queue();
    return Queued{};
  }
  leave_queue();
  return Reservation(pool_, size);
}

void BufferPool::MemoryWaiter::join_queue() {
  if (!std::exchange(queued_, true)) {
    pool_.queue_.push_back(this);
  }
  if (is_first()) {
    refused_ = true;
    pool_.await_returns();
  }
}

void BufferPool::await_returns() {
  {
    const std::scoped_lock lock(returns_->mutex);
    returns_->awaited = true;
    if (!returns_->runs.empty()) {
      serve_queue_soon();
    }
  }
  const bool any_kept = std::ranges::any_of(entries_, [](const Entry& entry) {
    return entry.allocations == 0 && entry.slab->taken() > 0;
  });
  if (!any_kept) {
    reclaim_.cancel();
  } else if (!reclaim_.armed()) {
    reclaim_.start(kReclaimDelay, [this] {
      collect_returns();
      retire_unused([this](const Entry& entry) { return has_queue() && entry.slab->taken() > 0; });
      serve_queue();
    });
  }
}

void BufferPool::MemoryWaiter::leave_queue() {
  if (std::exchange(queued_, false)) {
    std::erase(pool_.queue_, this);
    pool_.serve_queue_soon();
  }
}

}  // namespace rpcrdma::transport
