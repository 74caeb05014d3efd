#include "lib/transport/memory/buffer_pool.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <functional>
#include <mutex>

#include "lib/transport/memory/run_storage.hpp"
#include "support/invariant.hpp"
#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;

/// How long the application may hold memory that others are queued for, before its slab is
/// replaced. A worker thread that is about to drop its buffer should not cost a registration.
constexpr Duration kReclaimDelay = 20ms;

/// One slab for a full transfer, and as much again for inline messages.
constexpr std::size_t kMinimumSlabs = 2;

constexpr std::size_t kMaxSpareRuns = 128;

}  // namespace

void BufferPool::RunStorage::release() noexcept {
  OwnedRun self(this);
  std::shared_ptr<Returns> last;  // It is destroyed after the mutex is released.
  const std::scoped_lock lock(returns_->mutex);
  if (returns_->pool == nullptr) {
    last = std::move(returns_);
    return;
  }
  if (std::exchange(returns_->awaited, false)) {
    returns_->scheduler->post([returns = returns_] {
      if (returns->pool != nullptr) {
        returns->pool->serve_queue();
      }
    });
  }
  returns_->runs.push_back(std::move(self));
}

BufferPool::Growth::Growth(const MrPool& its_pool, std::size_t its_size,
                           Function<PendingRegistration::Outcome(fabric::ProtectionDomain&)> work,
                           Task on_ready)
    : mr_pool(its_pool),
      size(its_size),
      registration(its_pool.domain(), PendingRegistration::Purpose::transfer, std::move(work),
                   std::move(on_ready)) {}

BufferPool::BufferPool(Scheduler& scheduler, std::size_t budget, std::size_t slab_size)
    : configured_budget_(budget),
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
  if (configured_budget_ < minimum) {
    return Fault{
        Reason::local_error, ENOMEM,
        fmt::format("the memory budget is {} and RDMA needs {}; raise it (membudget= for a "
                    "mount, --memory-budget for rpcrdmad)",
                    format_bytes(configured_budget_), format_bytes(minimum))};
  }
  // The margin is for queues that connections share, and for the self test.
  const std::size_t usable = lockable_bytes - lockable_bytes / 8;
  if (usable < minimum) {
    return Fault{
        Reason::local_error, ENOMEM,
        fmt::format("the locked-memory limit is {} and RDMA needs {}; raise it (ulimit -l, "
                    "or LimitMEMLOCK= in a systemd unit)",
                    format_bytes(lockable_bytes), format_bytes(minimum + slab_size_ / 2))};
  }
  lockable_ = std::min(lockable_, usable);
  return {};
}

std::size_t BufferPool::budget_with(std::size_t more_in_queues) const {
  return std::min(configured_budget_, lockable_ - std::min(lockable_, in_queues_ + more_in_queues));
}

std::size_t BufferPool::capacity() const {
  const std::size_t whole = budget();
  return whole - std::clamp(reserved_, whole / 4, whole);
}

std::size_t BufferPool::footprint(std::size_t size) const {
  return size == 0 || size >= slab_size_ ? size : std::bit_ceil(round_to_pages(size));
}

/// A quarter of the budget is set aside for inline buffers. New connections may take more, since a
/// server that cannot be reached is worse than a slow one; but idle connections must leave some
/// memory for the busy ones.
bool BufferPool::has_room_to_reserve(std::size_t size, std::size_t queue_size) const {
  const std::size_t left = budget_with(queue_size);
  return reserved_ + size + std::max(slab_size_, left / 8) <= left;
}

bool BufferPool::can_reserve(std::size_t size, std::size_t queue_size) {
  const std::size_t left = budget_with(queue_size);
  const std::size_t limit = left - std::min(left, reserved_);
  if (in_slabs_ + size > limit) {
    collect_returns();
  }
  return make_room(size, limit);
}

std::optional<BufferPool::Reservation> BufferPool::reserve_spare(std::size_t size) {
  // Growth is counted apart, so that many idle connections do not keep the busy ones from gaining
  // credits.
  if (spared_ + size > budget() / 8 || reserved_ + size > budget() / 8 * 3 ||
      !can_reserve(size, 0)) {
    return std::nullopt;
  }
  return Reservation(*this, size, 0, true);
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
                                                    fabric::AccessFlags access, std::size_t size,
                                                    User user) {
  OwnedRun run = take_spare(mr_pool, size, user);
  if (!run) {
    take_returns();
    run = take_spare(mr_pool, size, user);
  }
  run = run ? std::move(run) : take_from_slabs(mr_pool, size, user);
  if (!run) {
    collect_returns();
    run = take_from_slabs(mr_pool, size, user);
  }
  if (!run) {
    return growth_ ? Queued{} : grow_for(mr_pool, access, size, user);
  }
  refusals_.clear();
  return allocate_from(std::move(run), size);
}

BufferPool::OwnedRun BufferPool::take_spare(const MrPool& mr_pool, std::size_t size, User user) {
  for (auto spare = spare_runs_.end(); spare != spare_runs_.begin();) {
    const RunStorage& run = **--spare;
    if (run.pages.size() == round_to_pages(size) && run.mr_pool == &mr_pool && run.user == user &&
        run.slab->region() != nullptr) {
      OwnedRun found = std::move(*spare);
      spare_runs_.erase(spare);
      return found;
    }
  }
  return nullptr;
}

BufferPool::OwnedRun BufferPool::take_from_slabs(const MrPool& mr_pool, std::size_t size,
                                                 User user) {
  for (auto entry = entries_.begin(); mr_pool.access_ && entry != entries_.end(); ++entry) {
    if (const auto pages =
            entry->mr_pool == &mr_pool ? entry->slab->take(size, user) : std::nullopt) {
      return std::make_unique<RunStorage>(returns_, entry, *pages, user);
    }
  }
  return nullptr;
}

BufferPool::AllocateResult BufferPool::grow_for(const MrPool& mr_pool, fabric::AccessFlags access,
                                                std::size_t size, User user) {
  const std::size_t needed = round_to_pages(size);
  if (needed > capacity()) {
    return Fault{Reason::local_error, ENOMEM,
                 fmt::format("a transfer of {} does not fit the memory budget of {}; raise it, and "
                             "the locked-memory limit",
                             format_bytes(size), format_bytes(budget()))};
  }
  access = mr_pool.access_.value_or(access);
  SlabResult added = add_slab(mr_pool, access, slab_size_for(mr_pool, needed), 0);
  const bool is_help_coming = allocations_ > 0 || user_growth_;
  if (std::holds_alternative<Fault>(added) && !is_help_coming) {
    // Give up every slab, and ask for no more than is needed.
    retire_unused([](const Entry&) { return true; });
    added = add_slab(mr_pool, access, needed, 1);
  }
  if (const auto* entry = std::get_if<Entries::iterator>(&added)) {
    const std::span<std::byte> pages = *(*entry)->slab->take(size, user);
    return allocate_from(std::make_unique<RunStorage>(returns_, *entry, pages, user), size);
  }
  if (const auto* fault = std::get_if<Fault>(&added)) {
    refusals_.clear();
    return is_help_coming ? AllocateResult(Queued{}) : *fault;
  }
  return Queued{};
}

BufferPool::Allocation BufferPool::allocate_from(OwnedRun run, std::size_t size) {
  RunStorage& storage = *run.release();
  return begin_allocation(storage.entry, storage.make_buffer(storage.pages.first(size)));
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

void BufferPool::end_allocation(Entries::iterator entry) {
  --entry->allocations;
  --allocations_;
  if (entry->is_single_use) {
    retire(entry);
  }
  serve_queue_soon();
}

void BufferPool::take_returns() {
  if (spare_runs_.size() > kMaxSpareRuns) {
    give_back_spares();
  }
  const std::scoped_lock lock(returns_->mutex);
  std::ranges::move(returns_->runs, std::back_inserter(spare_runs_));
  returns_->runs.clear();
}

void BufferPool::give_back_spares() {
  for (const OwnedRun& run : spare_runs_) {
    run->slab->give_back(run->pages);
  }
  spare_runs_.clear();
}

/// Afterwards the slabs count as taken only what calls and the application hold.
void BufferPool::collect_returns() {
  take_returns();
  give_back_spares();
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

bool BufferPool::Allocation::contains(std::span<const std::byte> bytes) const {
  const std::less_equal<const std::byte*> ordered;
  return ordered(buffer_.data(), bytes.data()) &&
         ordered(bytes.data() + bytes.size(), buffer_.data() + buffer_.size());
}

BufferPool::AllocateResult BufferPool::MemoryWaiter::allocate(const MrPool& mr_pool,
                                                              std::size_t size,
                                                              fabric::AccessFlags access,
                                                              User user) {
  AllocateResult answer =
      is_first() ? pool_.try_allocate(mr_pool, access, size, user) : AllocateResult(Queued{});
  if (std::holds_alternative<Queued>(answer)) {
    join_queue();
  } else {
    leave_queue();
  }
  return answer;
}

BufferPool::ReserveResult BufferPool::MemoryWaiter::reserve(std::size_t size,
                                                            std::size_t queue_size) {
  if (!pool_.has_room_to_reserve(size, queue_size)) {
    leave_queue();
    return Fault{Reason::local_error, ENOMEM,
                 fmt::format("the memory budget of {} has no room for another connection; raise "
                             "it, and the locked-memory limit",
                             format_bytes(pool_.budget()))};
  }
  if (!pool_.can_reserve(size, queue_size)) {
    join_queue();
    return Queued{};
  }
  leave_queue();
  return Reservation(pool_, size, queue_size, false);
}

bool BufferPool::MemoryWaiter::await_user_mr() {
  const bool is_being_made = pool_.user_growth_.has_value();
  is_being_made ? join_queue() : leave_queue();
  return is_being_made;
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
  if (growth_ || user_growth_) {
    return;  // Its end serves the queue.
  }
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
