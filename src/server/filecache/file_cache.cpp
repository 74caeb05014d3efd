#include "server/filecache/file_cache.hpp"

#include <linux/magic.h>

#include <algorithm>

#include "server/fh/resolver.hpp"
#include "support/descriptor_shares.hpp"

namespace rpcrdma::storage {
namespace {

/// Bounds the memory and the length of a sweep, where the limit on descriptors is huge.
constexpr std::size_t kMaxCachedDescriptors = 65536;

/// Over all exports.
std::atomic<std::size_t> cached_descriptors;

}  // namespace

FileCache::Ref::~Ref() {
  if (file_) {
    cache_->release(std::move(file_));
  }
}

FileCache::FileCache(const Inode& root, Function<void(CachedFile&)> flush)
    : type_(file_system_type(root)),
      medium_(medium_of(type_)),
      budget_(std::min(descriptor_shares().file_cache, kMaxCachedDescriptors)),
      flush_(std::move(flush)),
      sweeper_(kSweepPause, [this] { return sweep(); }) {}

FileCache::~FileCache() {
  sweeper_.stop();
  cached_descriptors -= charged_;
}

FileCache::Medium FileCache::medium_of(std::uint32_t type) {
  if (!is_local_file_system(type)) {
    return Medium::unknown;
  }
  return type == TMPFS_MAGIC ? Medium::memory : Medium::local_disk;
}

bool FileCache::needs_check_each_time(Access access) const noexcept {
  return access == Access::write && type_ == BTRFS_SUPER_MAGIC;
}

FileCache::Ref FileCache::find(const FileId& id) {
  Stripe& stripe = stripe_of(id);
  const std::lock_guard lock(stripe.mutex);
  const auto found = stripe.files.find(id);
  return {*this, found == stripe.files.end() ? nullptr : found->second};
}

FileCache::Ref FileCache::enter(const FileId& id, const Inode& inode) {
  Stripe& stripe = stripe_of(id);
  const std::lock_guard lock(stripe.mutex);
  std::shared_ptr<CachedFile>& file = stripe.files[id];
  if (!file) {
    file = std::make_shared<CachedFile>(id, inode);
    files_ += inode.is_directory() ? 0 : 1;
  }
  return {*this, file};
}

void FileCache::set_charge(CachedFile& file, std::size_t descriptors) {
  if (const std::size_t before = std::exchange(file.charged_, descriptors); before != descriptors) {
    // A decrease wraps around, as it should.
    cached_descriptors += descriptors - before;
    charged_ += descriptors - before;
  }
}

bool FileCache::charge(CachedFile& file) {
  const auto [descriptors, access] = file.footprint();
  if (!is_local() && access == Access::none) {
    return false;
  }
  if (descriptors > file.charged_) {
    const std::size_t more = descriptors - file.charged_;
    const bool writes = access == Access::write;
    const std::size_t limit = writes ? budget_ : budget_ / (access == Access::read ? 2 : 4);
    // A hung export closes nothing, so each export may keep some files whatever others hold.
    const std::size_t floor = budget_ / (writes ? 8 : 16);
    if (cached_descriptors + more > limit && charged_ + more > floor) {
      return false;
    }
  }
  set_charge(file, descriptors);
  return true;
}

bool FileCache::has_room_for(CachedFile& file) {
  if (file.is_charged_in_full_) {
    return true;
  }
  const std::lock_guard lock(stripe_of(file.id()).mutex);
  return charge(file);
}

std::shared_ptr<CachedFile> FileCache::extract(Stripe& stripe, const FileId& id, Writes writes) {
  const auto found = stripe.files.find(id);
  if (found == stripe.files.end() || found->second.use_count() > 1 ||
      (writes == Writes::keep && found->second->is_unflushed())) {
    return nullptr;
  }
  std::shared_ptr<CachedFile> file = std::move(found->second);
  stripe.files.erase(found);
  set_charge(*file, 0);
  files_ -= file->inode().is_directory() ? 0 : 1;
  return file;
}

void FileCache::release(std::shared_ptr<CachedFile> file) {
  CachedFile& released = *file;
  if (released.is_charged_in_full_) {
    return;
  }
  std::unique_lock lock(stripe_of(released.id()).mutex);
  file.reset();
  released.is_charged_in_full_ = true;  // First, in case another call is adding a descriptor.
  const bool needs_sweeper = !std::exchange(released.is_swept_, true);
  if (charge(released)) {
    lock.unlock();
  } else {
    released.is_charged_in_full_ = false;
    const FileId id = released.id();
    lock.unlock();
    if (close(id, Writes::keep)) {
      return;
    }
  }
  if (needs_sweeper) {
    sweeper_.request();
  }
}

bool FileCache::close(const FileId& id, Writes writes) {
  std::shared_ptr<CachedFile> closing;  // Declared first, so that it closes after the unlock.
  Stripe& stripe = stripe_of(id);
  std::unique_lock lock(stripe.mutex);
  if (const auto found = stripe.files.find(id);
      found != stripe.files.end() && found->second->is_known_to_loops_) {
    lock.unlock();
    for (Front& front : fronts_) {
      const std::lock_guard front_lock(front.mutex);
      front.files.erase(id);
    }
    lock.lock();
  }
  closing = extract(stripe, id, writes);
  return closing != nullptr;
}

void FileCache::retire(const FileId& id, CachedFile::Clock::time_point limit) {
  bool is_idle = false;
  if (const Ref file = find(id)) {
    if (file->has_idle_writes(limit)) {
      flush_(*file);
    }
    file->close_idle(limit);
    is_idle = !file->is_used_after(limit);
  }
  if (is_idle) {
    close_if_flushed(id);
  }
}

bool FileCache::sweep() {
  const auto limit = CachedFile::Clock::now() - kIdleTime;
  bool any = false;
  for (Front& front : fronts_) {
    decltype(front.files) dropped;
    const std::lock_guard lock(front.mutex);
    dropped.swap(front.files);
  }
  for (Stripe& stripe : *stripes_) {
    std::vector<FileId> idle;
    {
      const std::lock_guard lock(stripe.mutex);
      any = any || !stripe.files.empty();
      for (const auto& [id, file] : stripe.files) {
        if (!file->is_used_after(limit) || file->has_idle_descriptor(limit)) {
          idle.push_back(id);
        }
      }
    }
    for (const FileId& id : idle) {
      if (sweeper_.stopping()) {
        return false;
      }
      retire(id, limit);
    }
  }
  return any;
}

bool FileCache::any_file(const Function<bool(const CachedFile&)>& is_wanted) const {
  return std::ranges::any_of(*stripes_, [&](Stripe& stripe) {
    const std::lock_guard lock(stripe.mutex);
    return std::ranges::any_of(stripe.files, [&](auto& entry) { return is_wanted(*entry.second); });
  });
}

bool FileCache::any_open_for_io() const {
  return any_file([](const CachedFile& file) {
    return !file.inode().is_directory() && file.footprint().access != Access::none;
  });
}

bool FileCache::any_unflushed() const {
  return any_file([](const CachedFile& file) { return file.is_unflushed(); });
}

}  // namespace rpcrdma::storage
