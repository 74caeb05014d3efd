// The part of FileCache that serves event loops, and what workers do to prepare for it.

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>

#include "server/filecache/file_cache.hpp"
#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {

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
  file.set_residency(has_disk ? Residency::examine(descriptor->get(), size, file.residency().get())
                              : Residency::everything());
}

void FileCache::note_read(const CachedFile& file, std::uint64_t offset, std::size_t length) const {
  if (const auto residency = medium_ == Medium::local_disk ? file.residency() : nullptr) {
    residency->note_read(offset, length);
  }
}

FileCache::NowaitFile* FileCache::find_nowait(const FileId& id, CachedFile::Clock::time_point now,
                                              Front* front, NowaitFile& own) const {
  const auto is_verified = [&](const CachedFile& file) {
    return file.is_used_after(now - kNowaitLifetime) && file.is_inside();
  };
  if (front != nullptr) {
    if (const auto found = front->files.find(id); found != front->files.end()) {
      found->second.now = now;
      return is_verified(*found->second.file) ? &found->second : nullptr;
    }
  }
  {
    Stripe& stripe = stripe_of(id);
    const std::lock_guard lock(stripe.mutex);
    const auto found = stripe.files.find(id);
    if (!is_local() || found == stripe.files.end() || !is_verified(*found->second)) {
      return nullptr;
    }
    found->second->is_known_to_loops_ = true;
    own = {.file = found->second, .now = now};
  }
  // A file that may not fit the budget must be free to close after its call.
  if (front == nullptr || !own.file->is_charged_in_full_) {
    return &own;
  }
  if (front->files.size() == kMaxFilesInFront) {
    front->files.erase(front->files.begin());
  }
  return &front->files.emplace(id, std::move(own)).first->second;
}

bool FileCache::NowaitFile::may_read(const Credentials& who, const FileStat& current) {
  file->update(findings);
  return std::ranges::any_of(findings.verdicts, [&](const CachedFile::Verdict& verdict) {
    return verdict.allows(who, Access::read, current, now);
  });
}

std::optional<BytesRead> FileCache::read_nowait(NowaitFile& file, const FileStat& now,
                                                std::uint64_t offset,
                                                std::span<std::byte> destination) const {
  if (offset >= now.size || destination.empty()) {
    return std::nullopt;
  }
  const std::size_t expected = std::min<std::uint64_t>(destination.size(), now.size - offset);
  file.file->update(file.findings);
  const CachedFile::Findings& known = file.findings;
  if (file.now >= known.residency_expires || !known.residency->covers(offset, expected, now.size)) {
    return std::nullopt;
  }
  const int descriptor = known.descriptor->get();
  const iovec into{destination.data(), expected};
  const auto position = static_cast<off_t>(offset);
  // tmpfs does not know the flag. It waits only for swap, as this process's own memory does.
  const ssize_t size = is_in_memory() ? ::pread(descriptor, into.iov_base, expected, position)
                                      : ::preadv2(descriptor, &into, 1, position, RWF_NOWAIT);
  if (size != static_cast<ssize_t>(expected)) {
    return std::nullopt;
  }
  return BytesRead{now, expected, offset + expected == now.size};
}

}  // namespace rpcrdma::storage
