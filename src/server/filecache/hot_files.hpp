#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/fh/handle.hpp"
#include "server/vfs/inode.hpp"
#include "server/vfs/periodic_task.hpp"

namespace rpcrdma::storage {

/// The files of one export that were used within the last second, held so that the next call to
/// them can be answered by a thread that must not block. Thread-safe.
///
/// No attributes or data are cached: each answer comes from the kernel, through a descriptor that
/// keeps the inode in memory. What is remembered is who was allowed to read, and that lapses as
/// soon as the file changes. Whenever there is doubt there is no answer, and the call takes the
/// ordinary path.
///
/// RWF_NOWAIT still starts read-ahead, which waits for the disk's metadata and for room in its
/// queue. So a file on a disk is read here only if all of it has just been seen in the page cache.
/// What is left is a page that is evicted within the entry's lifetime, on a disk that then hangs.
class HotFiles {
 public:
  static constexpr std::size_t kCapacity = 256;
  static constexpr std::size_t kReadersPerFile = 16;
  static constexpr std::chrono::milliseconds kLifetime{1000};

  /// It stays empty unless the root's file system is one that is known not to wait.
  explicit HotFiles(const Inode& root);

  // These may block. Call them with the daemon's own credentials.

  /// Caches a file whose handle has just been verified.
  void keep(const FileId& id, Inode file);

  /// The same, once `reader` has passed the permission check. The file's attributes must date from
  /// before that check.
  void keep_for(const Credentials& reader, const FileId& id, const Inode& file);

  /// Call it when a file has lost its last name, so that its space is freed at once.
  void forget(const Inode& file);

  // These never block. `file_system` in the attributes is the export's to fill in.
  bool empty();
  std::optional<FileStat> attributes(const FileId& id);
  std::optional<BytesRead> read(const Credentials& who, const FileId& id, std::uint64_t offset,
                                std::span<std::byte> destination);

 private:
  enum class Medium : std::uint8_t { unknown, memory, local_disk };

  struct Reader {
    Credentials who;
    Timestamp ctime;  ///< The file's ctime at the permission check.
  };

  /// The right to hold one descriptor. All exports together get a sixteenth of the process's limit.
  class Permit {
   public:
    Permit();
    Permit(Permit&& other) noexcept : granted_(std::exchange(other.granted_, false)) {}
    Permit& operator=(Permit&& other) noexcept;
    ~Permit();

    explicit operator bool() const noexcept { return granted_; }

   private:
    bool granted_;
  };

  struct Entry {
    Inode file;  ///< Open for reading if there are readers.
    Permit permit;
    std::chrono::steady_clock::time_point made = std::chrono::steady_clock::now();
    std::vector<Reader> readers;
    std::uint64_t size_in_memory = 0;  ///< Larger files are not read nowait.
  };

  static Medium medium_of(const Inode& root);
  static bool may_read(const Credentials& who, const Entry& entry);

  /// Null unless the file was seen lately and still has a name. Its attributes are fresh. Needs the
  /// lock.
  Entry* look_at(const FileId& id);

  /// Returns false if the file must be opened for reading first. Needs the lock.
  bool add_reader(const FileId& id, const Reader& reader);

  /// Counts a read on a worker. Returns true once per kLifetime, when those reads have cost as much
  /// as checking all the file's pages with mincore will. Needs the lock.
  bool should_check_residency(const FileId& id, std::uint64_t size);
  bool sweep();

  const Inode& root_;
  const Medium medium_;
  std::mutex mutex_;  ///< Never held across anything that can block, closing a file included.
  std::map<FileId, Entry> files_;
  std::map<FileId, std::uint64_t> slow_reads_;  ///< Of at most kCapacity files.
  PeriodicTask sweeper_{kLifetime, [this] { return sweep(); }};
};

}  // namespace rpcrdma::storage
