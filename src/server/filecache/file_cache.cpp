#include "server/filecache/file_cache.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/uio.h>

#include <algorithm>

#include "server/fh/resolver.hpp"
#include "server/vfs/identity.hpp"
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
  switch (type) {
    case TMPFS_MAGIC:
      return Medium::memory;
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
      return Medium::local_disk;
    default:
      return Medium::unknown;
  }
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
  Stripe& stripe = stripe_of(released.id());
  std::unique_lock lock(stripe.mutex);
  file.reset();
  if (!charge(released)) {
    file = extract(stripe, released.id(), Writes::keep);
  }
  const bool needs_sweeper = !file && !std::exchange(released.is_swept_, true);
  lock.unlock();
  if (needs_sweeper) {
    sweeper_.request();
  }
}

void FileCache::close_if_flushed(const FileId& id) {
  std::shared_ptr<CachedFile> closing;  // Declared first, so that it closes after the unlock.
  Stripe& stripe = stripe_of(id);
  const std::lock_guard lock(stripe.mutex);
  closing = extract(stripe, id, Writes::keep);
}

void FileCache::forget(const FileId& id) {
  std::shared_ptr<CachedFile> closing;
  Stripe& stripe = stripe_of(id);
  const std::lock_guard lock(stripe.mutex);
  closing = extract(stripe, id, Writes::discard);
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
  for (Stripe& stripe : stripes_) {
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
  return std::ranges::any_of(stripes_, [&](Stripe& stripe) {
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

void FileCache::prepare_nowait_reads(CachedFile& file, const Inode& current) const {
  constexpr auto kPurpose = CachedFile::Purpose::read_nowait;
  const bool has_disk = medium_ == Medium::local_disk;
  const std::uint64_t size = current.attributes.size;
  // Not before the reads on workers have cost as much as examining the file will.
  if (!is_local() || !file.count_slow_read(has_disk ? size / Residency::kPartSize : 0)) {
    return;
  }
  resume_own_identity();  // Both O_NOATIME and mincore need it.
  SharedFd descriptor = file.descriptor(kPurpose);
  if (!descriptor) {
    auto opened = current.reopen(O_RDONLY | O_NOATIME);
    if (!opened) {
      return;
    }
    descriptor = file.keep(kPurpose, std::move(*opened));
  }
  file.set_residency(has_disk ? Residency::examine(descriptor->get(), size)
                              : Residency::everything());
}

std::shared_ptr<const CachedFile> FileCache::find_nowait(const FileId& id) const {
  const auto limit = CachedFile::Clock::now() - kNowaitLifetime;
  Stripe& stripe = stripe_of(id);
  const std::lock_guard lock(stripe.mutex);
  const auto found = stripe.files.find(id);
  return is_local() && found != stripe.files.end() && found->second->is_used_after(limit) &&
                 found->second->is_inside()
             ? found->second
             : nullptr;
}

std::optional<BytesRead> FileCache::read_nowait(const CachedFile& file, const FileStat& now,
                                                std::uint64_t offset,
                                                std::span<std::byte> destination) const {
  if (offset >= now.size || destination.empty()) {
    return std::nullopt;
  }
  const std::size_t expected = std::min<std::uint64_t>(destination.size(), now.size - offset);
  const SharedFd descriptor = file.descriptor_if_resident(offset, expected, now.size);
  const iovec into{destination.data(), expected};
  // tmpfs does not know the flag. It waits only for swap, as this process's own memory does.
  const int flags = medium_ == Medium::memory ? 0 : RWF_NOWAIT;
  if (!descriptor || ::preadv2(descriptor->get(), &into, 1, static_cast<off_t>(offset), flags) !=
                         static_cast<ssize_t>(expected)) {
    return std::nullopt;
  }
  return BytesRead{now, expected, offset + expected == now.size};
}

}  // namespace rpcrdma::storage
