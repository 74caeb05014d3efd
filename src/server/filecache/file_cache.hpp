#pragma once

// This directory owns what the server keeps of files between calls: the file cache, the descriptors
// behind NFSv4 opens and locks, and directory snapshots. It runs on workers and on its own sweeper
// threads. Only the methods that are marked as never blocking run on an event loop. It may call fh
// and the basic types of vfs.

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "server/filecache/cached_file.hpp"
#include "server/filecache/held_file.hpp"
#include "server/vfs/periodic_task.hpp"
#include "server/vfs/striped.hpp"

namespace rpcrdma::storage {

/// The files of one export that are in use, by the file id in their handles. Thread-safe: it is
/// striped, and no lock is held while a file is flushed or closed.
///
/// A file has one CachedFile at a time, because none is dropped while it is referenced or has
/// unflushed writes. All caches share a budget of descriptors. A file that does not fit is closed
/// after its call, so nothing is ever evicted on a caller's time. Files that were only looked at
/// may fill a quarter of the budget, and with those that were read, half: the rest is for writing.
/// Whatever the others hold, a cache may grow to a sixteenth of it, or to an eighth for writing.
///
/// Each processor has references of its own to the files that a loop has used on it, so a nowait
/// call writes no memory that other loops use. They are dropped at each sweep.
class FileCache {
 public:
  /// A worker's reference to a file. Destroying it may block.
  class Ref {
   public:
    Ref(FileCache& cache, std::shared_ptr<CachedFile> file) noexcept
        : cache_(&cache), file_(std::move(file)) {}
    Ref(Ref&&) noexcept = default;
    Ref& operator=(Ref&&) = delete;
    ~Ref();

    explicit operator bool() const noexcept { return file_ != nullptr; }
    CachedFile& operator*() const noexcept { return *file_; }
    CachedFile* operator->() const noexcept { return file_.get(); }

   private:
    FileCache* cache_;
    std::shared_ptr<CachedFile> file_;
  };

  /// A loop's view of a file, for the length of a call.
  struct NowaitFile {
    std::shared_ptr<const CachedFile> file;
    CachedFile::Findings findings;
    CachedFile::Clock::time_point now;  ///< When the call began.

    /// What the latest statx on this processor showed, and the time just before it.
    std::optional<FileStat> attributes;
    CachedFile::Clock::time_point looked;

    /// Whether a verdict lets `who` read a file whose attributes are `current`.
    bool may_read(const Credentials& who, const FileStat& current);
  };

  /// `flush` is called in the background, for an idle file that has unflushed writes.
  FileCache(const Inode& root, Function<void(CachedFile&)> flush);
  ~FileCache();

  /// Whether the file system is one whose every change passes through this kernel, and that gives
  /// a held inode's attributes with no lock and no I/O. ZFS and the network file systems are not.
  /// On those, only descriptors for I/O are kept.
  bool is_local() const noexcept { return medium_ != Medium::unknown; }

  bool is_in_memory() const noexcept { return medium_ == Medium::memory; }

  /// Whether the right can end with no sign in a file's attributes, while its descriptor goes on
  /// working. A btrfs subvolume can be made read-only while files in it are open for writing.
  bool needs_check_each_time(Access access) const noexcept;

  /// Null if the file is not cached.
  Ref find(const FileId& id);

  /// Finds the file, or adds it.
  Ref enter(const FileId& id, const Inode& inode);

  /// Whether the file can stay after its call. If not, its writes must be flushed now.
  bool has_room_for(CachedFile& file);

  /// Call it for a read on a worker, so that later ones can be answered on a loop.
  void prepare_nowait_reads(CachedFile& file, const Inode& current) const;

  /// Call it after that read, with the range that it got.
  void note_read(const CachedFile& file, std::uint64_t offset, std::size_t length) const;

  /// Keeps the inode for as long as the result lives, which may be longer than the cache. Returns
  /// null once held files have used up their share of the process's descriptors.
  std::shared_ptr<const HeldFile> hold(const FileId& id, const Inode& inode);

  /// The inode of a file that is held, with fresh attributes. ESTALE if it is not.
  ErrnoOr<Inode> find_held(const FileId& id) const;

  /// Call it before an unlink: on NFS and FUSE, unlinking an open file causes a silly rename.
  void close_if_flushed(const FileId& id) { close(id, Writes::keep); }

  /// Call it when a file has lost its last name, so that its space is freed at once.
  void forget(const FileId& id) { close(id, Writes::discard); }

  // These never block.
  bool any_open_for_io() const;
  bool has_only_directories() const noexcept { return files_ == 0; }
  bool any_unflushed() const;

  /// Calls `use` with a NowaitFile, if a worker has lately verified the file. It returns an
  /// optional. `now` is a time since the call arrived.
  template <typename Use>
  auto with_file_nowait(const FileId& id, CachedFile::Clock::time_point now, Use use) const {
    Front& front = fronts_.local();
    const std::unique_lock lock(front.mutex, std::try_to_lock);
    NowaitFile own;
    NowaitFile* const found = find_nowait(id, now, lock ? &front : nullptr, own);
    return found != nullptr ? use(*found) : std::nullopt;
  }

  /// Makes no permission check. Returns nullopt unless all the data was in memory.
  std::optional<BytesRead> read_nowait(NowaitFile& file, const FileStat& now, std::uint64_t offset,
                                       std::span<std::byte> destination) const;

 private:
  friend class HeldFile;

  enum class Medium : std::uint8_t { unknown, memory, local_disk };
  enum class Writes : std::uint8_t { keep, discard };

  struct Hash {
    std::size_t operator()(const FileId& id) const noexcept {
      return std::hash<std::string>()(id.bytes);
    }
  };

  struct alignas(kCacheLineSize) Stripe {
    std::mutex mutex;
    std::unordered_map<FileId, std::shared_ptr<CachedFile>, Hash> files;
    std::unordered_map<FileId, std::weak_ptr<const HeldFile>, Hash> held;  ///< Never swept.
  };

  /// One processor's references. None is the last, since the cache drops no file or descriptor that
  /// is referenced. A stripe's lock may be taken under this one.
  struct alignas(kCacheLineSize) Front {
    std::mutex mutex;
    std::unordered_map<FileId, NowaitFile, Hash> files;
  };

  static constexpr std::size_t kMaxFilesInFront = 1024;

  static Medium medium_of(std::uint32_t type);
  Stripe& stripe_of(const FileId& id) const { return stripes_->of(Hash()(id)); }

  /// Null, or an entry of `front`, or `own`. `front` is null if another thread has its lock.
  NowaitFile* find_nowait(const FileId& id, CachedFile::Clock::time_point now, Front* front,
                          NowaitFile& own) const;

  /// Returns whether the file has left the cache.
  bool close(const FileId& id, Writes writes);
  void release(std::shared_ptr<CachedFile> file);
  bool sweep();
  bool any_file(const Function<bool(const CachedFile&)>& is_wanted) const;
  void retire(const FileId& id, CachedFile::Clock::time_point limit);

  // These need the lock of the file's stripe.
  bool charge(CachedFile& file);
  void set_charge(CachedFile& file, std::size_t descriptors);

  /// Takes the file out unless it is referenced. The caller closes it, after unlocking.
  std::shared_ptr<CachedFile> extract(Stripe& stripe, const FileId& id, Writes writes);

  const std::uint32_t type_;  ///< The file system's, from statfs.
  const Medium medium_;
  const std::size_t budget_;
  Function<void(CachedFile&)> flush_;
  const std::shared_ptr<Striped<Stripe>> stripes_ = std::make_shared<Striped<Stripe>>();
  PerProcessor<Front> fronts_;

  alignas(kCacheLineSize) std::atomic<std::size_t> charged_ = 0;
  std::atomic<std::size_t> files_ = 0;  ///< Entries that are not directories.
  PeriodicTask sweeper_;
};

}  // namespace rpcrdma::storage
