#include "server/filecache/hot_files.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <limits>

#include "server/fh/resolver.hpp"
#include "support/descriptor_shares.hpp"

namespace rpcrdma::storage {
namespace {

/// Two changes within one tick of a file system's clock, which can be a second, leave the same
/// change time. Only an older one is sure to move at the next change.
constexpr std::int64_t kSecondsToSettle = 2;

/// Whether `who` may read the file whatever its mode or ACL: see Export::open_for.
bool overrides_mode(const Credentials& who, const FileStat& file) {
  return who.uid == 0 || who.uid == file.uid;
}

/// Checking this many bytes with mincore costs about as much as one read on a worker.
constexpr std::size_t kBytesPerResidencyCheck = std::size_t{4} << 20;

bool is_wholly_cached(const Inode& file) {
  const auto page = static_cast<std::size_t>(::getpagesize());
  std::vector<unsigned char> pages;
  for (std::uint64_t offset = 0; offset < file.attributes.size; offset += kBytesPerResidencyCheck) {
    const std::size_t size =
        std::min<std::uint64_t>(kBytesPerResidencyCheck, file.attributes.size - offset);
    void* view =
        ::mmap(nullptr, size, PROT_NONE, MAP_SHARED, file.fd(), static_cast<off_t>(offset));
    if (view == MAP_FAILED) {
      return false;
    }
    pages.resize((size + page - 1) / page);
    const bool is_known = ::mincore(view, size, pages.data()) == 0;
    ::munmap(view, size);
    if (!is_known || !std::ranges::all_of(pages, [](unsigned state) { return state % 2 == 1; })) {
      return false;
    }
  }
  return true;
}

std::atomic<std::size_t> permits_out;

}  // namespace

HotFiles::Permit::Permit() {
  granted_ = ++permits_out <= descriptor_shares().hot_files;
  permits_out -= granted_ ? 0 : 1;
}

HotFiles::Permit& HotFiles::Permit::operator=(Permit&& other) noexcept {
  std::swap(granted_, other.granted_);
  return *this;
}

HotFiles::Permit::~Permit() { permits_out -= granted_ ? 1 : 0; }

HotFiles::HotFiles(const Inode& root) : root_(root), medium_(medium_of(root)) {}

/// Each of these file systems returns a held inode's attributes with no lock and no I/O. ZFS and
/// the network file systems do not.
HotFiles::Medium HotFiles::medium_of(const Inode& root) {
  switch (file_system_type(root)) {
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

void HotFiles::keep(const FileId& id, Inode file) {
  // Every use of an indexed file, or of a directory below the root, must check where it now is.
  if (medium_ == Medium::unknown || id.kind != HandleKind::kernel ||
      (file.is_directory() && !file.same_file(root_))) {
    return;
  }
  Entry entry{std::move(file)};
  if (const std::lock_guard lock(mutex_); entry.permit && files_.size() < kCapacity) {
    files_.try_emplace(id, std::move(entry));
  }
  sweeper_.request();
}

void HotFiles::keep_for(const Credentials& reader, const FileId& id, const Inode& file) {
  const FileStat& checked_stat = file.attributes;
  const bool is_settled = checked_stat.ctime.seconds + kSecondsToSettle < std::time(nullptr);
  if (medium_ == Medium::unknown || id.kind != HandleKind::kernel ||
      !(is_settled || overrides_mode(reader, checked_stat))) {
    return;
  }
  sweeper_.request();
  if (const std::lock_guard lock(mutex_); add_reader(id, {reader, checked_stat.ctime}) ||
                                          files_.size() >= kCapacity ||
                                          !should_check_residency(id, checked_stat.size)) {
    return;
  }
  // Setting the access time can wait for the journal. The ordinary path, which each file takes
  // again within a second, sets it.
  Entry entry;
  auto opened = entry.permit ? file.reopen(O_RDONLY | O_NOATIME) : Errno{EMFILE};
  if (!opened) {
    return;
  }
  entry.file.descriptor = std::move(*opened);
  entry.readers.push_back({reader, checked_stat.ctime});
  if (!entry.file.refresh() || (medium_ == Medium::local_disk && !is_wholly_cached(entry.file))) {
    return;
  }
  entry.size_in_memory = medium_ == Medium::local_disk ? entry.file.attributes.size
                                                       : std::numeric_limits<std::uint64_t>::max();
  if (const std::lock_guard lock(mutex_); files_.size() < kCapacity) {
    std::swap(files_[id], entry);
  }
  sweeper_.request();
}

bool HotFiles::add_reader(const FileId& id, const Reader& reader) {
  const auto found = files_.find(id);
  if (found == files_.end() || found->second.readers.empty()) {
    return false;
  }
  std::vector<Reader>& readers = found->second.readers;
  std::erase_if(readers, [&](const Reader& known) { return known.who == reader.who; });
  if (readers.size() < kReadersPerFile) {
    readers.push_back(reader);
  }
  return true;
}

bool HotFiles::should_check_residency(const FileId& id, std::uint64_t size) {
  if (medium_ == Medium::memory) {
    return true;
  }
  return (slow_reads_.size() < kCapacity || slow_reads_.contains(id)) &&
         slow_reads_[id]++ == size / kBytesPerResidencyCheck;
}

void HotFiles::forget(const Inode& file) {
  decltype(files_)::node_type closing;  // Declared first, so that it closes after the unlock.
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(
      files_, [&](const auto& kept) { return kept.second.file.same_file(file); });
  if (found != files_.end()) {
    closing = files_.extract(found);
  }
}

bool HotFiles::sweep() {
  decltype(files_) closing;
  const std::lock_guard lock(mutex_);
  closing.swap(files_);
  slow_reads_.clear();
  return false;
}

bool HotFiles::empty() {
  const std::lock_guard lock(mutex_);
  return files_.empty();
}

HotFiles::Entry* HotFiles::look_at(const FileId& id) {
  const auto found = files_.find(id);
  // The sweeper can be late, since closing a file may wait for its disk.
  if (found == files_.end() ||
      std::chrono::steady_clock::now() - found->second.made > 2 * kLifetime) {
    return nullptr;
  }
  Inode& file = found->second.file;
  return file.refresh() && file.attributes.nlink > 0 ? &found->second : nullptr;
}

std::optional<FileStat> HotFiles::attributes(const FileId& id) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = look_at(id);
  return entry != nullptr ? std::optional(entry->file.attributes) : std::nullopt;
}

bool HotFiles::may_read(const Credentials& who, const Entry& entry) {
  const FileStat& now = entry.file.attributes;
  return std::ranges::any_of(entry.readers, [&](const Reader& reader) {
    return reader.who == who && (reader.ctime == now.ctime || overrides_mode(who, now));
  });
}

std::optional<BytesRead> HotFiles::read(const Credentials& who, const FileId& id,
                                        std::uint64_t offset, std::span<std::byte> destination) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = look_at(id);
  if (entry == nullptr || !may_read(who, *entry) || offset >= entry->file.attributes.size) {
    return std::nullopt;
  }
  const FileStat& attributes = entry->file.attributes;
  if (attributes.size > entry->size_in_memory) {
    return std::nullopt;
  }
  const std::size_t expected =
      std::min<std::uint64_t>(destination.size(), attributes.size - offset);
  const iovec into{destination.data(), expected};
  // tmpfs does not know the flag. It waits only for swap, as this process's own memory does.
  const int flags = medium_ == Medium::memory ? 0 : RWF_NOWAIT;
  if (::preadv2(entry->file.fd(), &into, 1, static_cast<off_t>(offset), flags) !=
      static_cast<ssize_t>(expected)) {
    return std::nullopt;
  }
  return BytesRead{attributes, expected, offset + expected == attributes.size};
}

}  // namespace rpcrdma::storage
