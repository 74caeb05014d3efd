#include "server/filecache/open_files.hpp"

#include <fcntl.h>

#include <algorithm>

namespace rpcrdma::storage {

OpenFiles::Key OpenFiles::key(const Inode& file, int flags) {
  return {file.dev.major,     file.dev.minor,         file.attributes.ino,
          file.btime.seconds, file.btime.nanoseconds, flags};
}

OpenFiles::Held OpenFiles::find(const Inode& file, int flags) {
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(key(file, flags));
  if (found == files_.end()) {
    return nullptr;
  }
  found->second.used = Clock::now();
  return found->second.file;
}

OpenFiles::Held OpenFiles::keep(const Inode& file, int flags, UniqueFd descriptor) {
  if (Held earlier = find(file, flags)) {
    return earlier;
  }
  while (retire_oldest(Clock::now(), kCapacity - 1)) {
  }
  const auto opened = std::make_shared<CachedFile>(std::move(descriptor), file.attributes.ino);
  const std::lock_guard lock(mutex_);
  sweeper_.request();
  return files_.try_emplace(key(file, flags), opened, Clock::now()).first->second.file;
}

void OpenFiles::close_if_flushed(const Inode& file) {
  for (const int flags : {O_RDONLY, O_WRONLY}) {
    Held closing;
    const std::lock_guard lock(mutex_);
    const auto found = files_.find(key(file, flags));
    if (found != files_.end() && found->second.file.use_count() == 1 &&
        !found->second.file->unflushed) {
      closing = std::move(files_.extract(found).mapped().file);
    }
  }
}

void OpenFiles::forget(const Inode& file) {
  for (const int flags : {O_RDONLY, O_WRONLY}) {
    std::unique_lock lock(mutex_);
    const auto closing = files_.extract(key(file, flags));
    lock.unlock();
  }
}

bool OpenFiles::empty() {
  const std::lock_guard lock(mutex_);
  return files_.empty();
}

bool OpenFiles::any_unflushed() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(files_, [](auto& kept) { return kept.second.file->unflushed.load(); });
}

bool OpenFiles::retire_oldest(Clock::time_point limit, std::size_t spared) {
  Held retiring;  // Declared first, so that it closes after the lock is released.
  std::unique_lock lock(mutex_);
  if (files_.size() <= spared) {
    return false;
  }
  auto oldest = files_.end();
  for (auto kept = files_.begin(); kept != files_.end(); ++kept) {
    if (kept->second.file.use_count() == 1 && kept->second.used <= limit) {
      oldest = kept;
      limit = kept->second.used;
    }
  }
  if (oldest == files_.end()) {
    return false;
  }
  retiring = oldest->second.file;
  if (retiring->unflushed) {
    lock.unlock();
    flush_(*retiring);  // It stays in the map meanwhile. A later call closes it.
  } else {
    files_.erase(oldest);
  }
  return true;
}

bool OpenFiles::sweep() {
  const auto limit = Clock::now() - kIdleTime;
  while (!sweeper_.stopping() && retire_oldest(limit, 0)) {
  }
  return !empty();
}

}  // namespace rpcrdma::storage
