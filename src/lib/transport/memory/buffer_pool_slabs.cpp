// The half of BufferPool that registers and deregisters: slabs, and user MRs.

#include <algorithm>
#include <cerrno>

#include "lib/transport/memory/buffer_pool.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::transport {
namespace {

/// A slab that served nothing for one such period is given back to the system.
constexpr Duration kShrinkPeriod = std::chrono::seconds(5);

/// Where registering is slow, this much is kept through a lull, and is the largest step of growth.
constexpr std::size_t kFloor = std::size_t{8} << 20;

/// Entries are searched linearly, and a device has only so many MRs.
constexpr std::size_t kMaxUserMrs = 256;

}  // namespace

/// Where registering is slow, a pool with room to spare doubles, in whole huge pages.
std::size_t BufferPool::slab_size_for(const MrPool& mr_pool, std::size_t needed) const {
  if (!mr_pool.access_) {
    return needed;
  }
  std::size_t has = 0;
  for (const Entry& entry : entries_) {
    has += entry.mr_pool == &mr_pool && !entry.is_user_mr ? entry.slab->size() : 0;
  }
  const std::size_t step = round_to_huge_pages(std::max(needed, std::min(has, kFloor)));
  const bool takes_step = mr_pool.domain_->is_slow() && in_slabs_ + step <= capacity() / 2;
  return takes_step ? step : std::max(needed, slab_size_);
}

/// Each of an allocation's two tries is asked for again once its registration has ended, and then
/// gets the outcome of that.
BufferPool::SlabResult BufferPool::add_slab(const MrPool& mr_pool, fabric::AccessFlags access,
                                            std::size_t size, std::size_t try_number) {
  if (refused_in_ == &mr_pool && try_number < refusals_.size()) {
    return refusals_[try_number];
  }
  if (std::exchange(refused_in_, &mr_pool) != &mr_pool) {
    refusals_.clear();
  }
  const auto create = [size, access](fabric::ProtectionDomain& domain) {
    return RegisteredPages::create(domain, size, access);
  };
  if (!make_room(size, capacity())) {
    return adopt_slab(mr_pool, Fault{Reason::local_error, ENOMEM, "the memory budget is spent"});
  }
  if (!mr_pool.access_) {
    return adopt_slab(mr_pool, create(*mr_pool.domain_));
  }
  in_slabs_ += size;
  growth_.emplace(mr_pool, size, create, [this] {
    (void)finish_growth();
    serve_queue();
  });
  return growth_->registration.is_ready() ? finish_growth() : Queued{};
}

BufferPool::SlabResult BufferPool::finish_growth() {
  const MrPool& mr_pool = growth_->mr_pool;
  Result<RegisteredPages, Fault> memory = growth_->registration.take();
  cancel(growth_);
  return adopt_slab(mr_pool, std::move(memory));
}

void BufferPool::cancel(std::optional<Growth>& growth) {
  in_slabs_ -= growth->size;
  growth.reset();
}

BufferPool::SlabResult BufferPool::adopt_slab(const MrPool& mr_pool,
                                              Result<RegisteredPages, Fault> memory) {
  if (!memory) {
    return refusals_.emplace_back(memory.error());
  }
  refusals_.clear();
  return add_entry({.slab = std::make_shared<Slab>(std::move(*memory)),
                    .mr_pool = &mr_pool,
                    .is_single_use = !mr_pool.access_});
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
    if (user_growth_ || (mr_pool.domain_->is_slow() && refused_range_.lock() == range)) {
      return std::nullopt;
    }
    if (const std::optional<std::size_t> size = room_for_user_mr(*range)) {
      // The share keeps the memory until the command has ended.
      const auto create = [whole = *range, access, share = std::make_shared<Buffer>(bytes.share())](
                              fabric::ProtectionDomain& domain) {
        return RegisteredPages::borrow(domain, whole, access);
      };
      in_slabs_ += *size;
      user_growth_.emplace(mr_pool, *size, create,
                           [this, weak = WeakRange(range)] { finish_user_growth(weak); });
      if (!user_growth_->registration.is_ready()) {
        return std::nullopt;
      }
      if (const auto whole = finish_user_growth(range)) {
        return begin_allocation(*whole, bytes.share());
      }
    }
  }
  const std::optional<std::size_t> size = room_for_user_mr(bytes.bytes());
  const auto part =
      size ? add_user_mr(mr_pool, RegisteredPages::borrow(*mr_pool.domain_, bytes.bytes(), access),
                         *size)
           : std::nullopt;
  if (!part) {
    return std::nullopt;
  }
  (*part)->is_single_use = true;
  return begin_allocation(*part, bytes.share());
}

/// User MRs get half of the pool at most, and none of it while others are queued. Returns the size
/// that the MR counts as.
std::optional<std::size_t> BufferPool::room_for_user_mr(std::span<std::byte> bytes) {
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
  return !is_crowded() && make_room(size, capacity()) ? std::optional(size) : std::nullopt;
}

std::optional<BufferPool::Entries::iterator> BufferPool::finish_user_growth(WeakRange range) {
  const auto entry =
      add_user_mr(user_growth_->mr_pool, user_growth_->registration.take(), user_growth_->size);
  cancel(user_growth_);
  (entry ? (*entry)->range : refused_range_) = std::move(range);
  serve_queue_soon();
  return entry;
}

std::optional<BufferPool::Entries::iterator> BufferPool::add_user_mr(
    const MrPool& mr_pool, Result<RegisteredPages, Fault> memory, std::size_t size) {
  if (!memory) {
    return std::nullopt;
  }
  ++user_mrs_;
  in_user_mrs_ += size;
  return add_entry({.slab = std::make_shared<Slab>(std::move(memory->region), size),
                    .mr_pool = &mr_pool,
                    .is_user_mr = true});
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

void BufferPool::retire(Entries::iterator entry) {
  invariant(entry->allocations == 0, "no slab is deregistered while the device uses it");
  if (entry->is_single_use) {
    entry->slab->take_region().reset();  // This is what invalidates its call's rkey.
  } else {
    // A pair's second member is destroyed first, so the pages outlive their MR.
    using Remains = std::pair<std::shared_ptr<Slab>, std::unique_ptr<fabric::MemoryRegion>>;
    entry->mr_pool->domain_->release_later(
        std::make_shared<Remains>(entry->slab, entry->slab->take_region()));
  }
  in_slabs_ -= entry->slab->size();
  if (entry->is_user_mr) {
    --user_mrs_;
    in_user_mrs_ -= entry->slab->size();
  }
  entries_.erase(entry);
}

void BufferPool::retire_unused(const Function<bool(const Entry&)>& is_wanted) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; entry->allocations == 0 && is_wanted(*entry)) {
      retire(entry);
    }
  }
}

void BufferPool::shrink() {
  collect_returns();
  refused_range_.reset();
  std::size_t floor_left = std::min(kFloor, capacity() / 2);
  bool may_shrink_later = false;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    const bool is_floor = !entry->is_user_mr && !entry->is_single_use &&
                          entry->mr_pool->domain_->is_slow() && entry->slab->size() <= floor_left;
    if (is_floor) {
      floor_left -= entry->slab->size();
    } else if (std::exchange(entry->used_lately, false) || entry->allocations > 0) {
      may_shrink_later = true;
    } else {
      retire(entry);
    }
  }
  serve_queue_soon();
  if (may_shrink_later) {
    shrink_.start(kShrinkPeriod, [this] { shrink(); });
  }
}

BufferPool::MrPool::~MrPool() {
  for (std::optional<Growth>* growth : {&pool_.growth_, &pool_.user_growth_}) {
    if (*growth && &(*growth)->mr_pool == this) {
      pool_.cancel(*growth);
    }
  }
  pool_.refused_in_ = pool_.refused_in_ == this ? nullptr : pool_.refused_in_;
  pool_.collect_returns();
  pool_.retire_unused([this](const Entry& entry) { return entry.mr_pool == this; });
  pool_.serve_queue_soon();
  fabric::ProtectionDomain& domain = *domain_;
  domain.release_later(std::move(domain_));
}

}  // namespace rpcrdma::transport
