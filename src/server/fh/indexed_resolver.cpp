// File ids for a process that cannot open files by handle: an inode number (8 bytes) and a stamp
// (8). The index says where the file was last seen, and what is found there is always checked.
//
// The stamp is a hash of the file system's handle, which holds a generation number. Where there is
// none, it is drawn at random and lasts as long as the file's record and birth time do.

#include <fcntl.h>
#include <linux/magic.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "server/fh/handle_index.hpp"
#include "server/fh/resolver.hpp"
#include "server/fh/search_queue.hpp"
#include "server/vfs/bytes.hpp"
#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kMaxLocations = 8;
constexpr int kMaxSteps = 2048;
constexpr std::size_t kMaxNamesSearched = 100000;
constexpr int kMaxSearchPasses = 3;

/// How long a call waits for a search before its client is told to retry.
constexpr std::chrono::milliseconds kSearchTimeout{250};

// AT_HANDLE_FID, since Linux 6.6: a handle that names a file but cannot open it.
constexpr int kHandleForComparing = 0x200;

constexpr Errno kStale{ESTALE};

/// The index knows the file, but it is not where the index says.
constexpr Errno kLost{EIDRM};

bool is_lost(const ErrnoOr<Inode>& found) { return !found && found.error() == kLost; }

/// Whether a failure to walk somewhere means that the path has changed, and is not an I/O error or
/// a shortage.
bool is_dead_end(Errno why) {
  return why == kStale || why.number == ENOENT || why.number == ENOTDIR || why.number == EXDEV;
}

std::uint64_t nanoseconds(Timestamp time) {
  return static_cast<std::uint64_t>(time.seconds) * 1000000000 + time.nanoseconds;
}

bool describes(const IndexRecord& record, const ObservedFile& file) {
  return file.id ? record.stamp == digest(file.id->bytes) : record.btime == nanoseconds(file.btime);
}

bool is_last_link(const Inode& file) { return file.is_directory() || file.attributes.nlink <= 1; }

void add_location(IndexRecord& record, Location location) {
  if (!location.name.empty() &&
      std::ranges::find(record.locations, location) == record.locations.end()) {
    record.locations.insert(record.locations.begin(), std::move(location));
    record.locations.resize(std::min(record.locations.size(), kMaxLocations));
  }
}

/// What the record of a file must be, now that it has been seen in `directory`.
IndexRecord updated(HandleIndex::Entry old, const Inode& directory, const ObservedFile& file) {
  if (!old || !describes(*old, file) || (file.just_created && !file.id)) {
    old = IndexRecord{file.id ? digest(file.id->bytes) : random_u64(), nanoseconds(file.btime)};
  }
  add_location(*old, {directory.attributes.ino, file.name});
  return std::move(*old);
}

class IndexedResolver final : public HandleResolver {
 public:
  IndexedResolver(const Inode& root, ExportId export_id, HandleIndex& index)
      : root_(root), export_id_(export_id), index_(index), type_(file_system_type(root)) {}

  HandleKind kind() const noexcept override { return HandleKind::indexed; }

  ErrnoOr<Inode> find(const FileId& id) override {
    if (id.bytes.size() != 16) {
      return kStale;
    }
    const std::uint64_t ino = read_u64(id.bytes);
    const std::uint64_t stamp = read_u64(std::string_view(id.bytes).substr(8));
    auto found = follow_record(ino, stamp);
    if (is_lost(found)) {
      const std::lock_guard no_moves(move_mutex_);
      found = follow_record(ino, stamp);
    }
    if (is_lost(found)) {
      const auto searched = searches_.await(ino, kSearchTimeout);
      found = searched ? follow_record(ino, stamp) : searched.error();
    }
    return is_lost(found) ? Errno{EAGAIN} : std::move(found);
  }

  bool is_still_inside(const Inode& file) const override {
    return file.attributes.nlink > 0 &&
           (file.same_file(root_) || file.has_path_below(root_.path()));
  }

  std::optional<FileId> known_id(const Inode& file) const override {
    ObservedFile seen{.ino = file.attributes.ino};
    if (const auto record = index_.get(key(seen.ino)); record && *record) {
      set_id(seen, **record);
    }
    return seen.id;
  }

  ObservedFile observe(std::string name, const Inode& file) const override {
    ObservedFile seen{.name = std::move(name), .ino = file.attributes.ino};
    // The first change to a file in an overlay's lower layer gives it a new birth time.
    if (type_ == OVERLAYFS_SUPER_MAGIC) {
      seen.id = kernel_file_id(file, kHandleForComparing);
      return seen;
    }
    seen.btime = file.btime;
    if (type_ != FUSE_SUPER_MAGIC) {
      seen.id = kernel_file_id(file);
    }
    return seen;
  }

  ErrnoOr<void> identify(const Inode& directory, std::span<ObservedFile> files) override {
    std::vector<ObservedFile*> unindexed;
    for (ObservedFile& file : files) {
      const auto old = index_.get(key(file.ino));
      if (!old) {
        return old.error();
      }
      if (*old == updated(*old, directory, file)) {
        set_id(file, **old);
      } else {
        unindexed.push_back(&file);
      }
    }
    if (unindexed.empty()) {
      return {};
    }
    return index_.update([&](HandleIndex::Transaction& transaction) {
      for (ObservedFile* file : unindexed) {
        const IndexRecord record = updated(transaction.get(key(file->ino)), directory, *file);
        transaction.put(key(file->ino), record);
        set_id(*file, record);
      }
    });
  }

  ErrnoOr<void> move(NameInDirectory from, std::optional<NameInDirectory> to,
                     const Function<ErrnoOr<void>()>& change) override {
    resume_own_identity();
    const std::lock_guard moving(move_mutex_);
    // Holding both files keeps their inode numbers from being reused before the records are right.
    auto moved = from.directory.child(from.name);
    auto replaced = to ? to->directory.child(to->name) : ErrnoOr<Inode>(Errno{ENOENT});
    if (const auto changed = change(); !changed) {
      return changed;
    }
    moves_ += to ? 1 : 0;
    if (moved && replaced && moved->same_file(*replaced)) {
      return {};  // Renaming one link of a file onto another does nothing.
    }
    // A record that outlives its file is harmless where its stamp tells it from a later file's.
    if (moved && !to && is_last_link(*moved) && is_local_file_system(type_)) {
      index_.erase_lazily(key(moved->attributes.ino));
      return {};
    }
    // The change has happened, so it must be reported as done. A search mends a lost update.
    (void)index_.update([&](HandleIndex::Transaction& transaction) {
      if (replaced) {
        relink(transaction, *replaced, *to, std::nullopt);
      }
      if (moved) {
        relink(transaction, *moved, from, to);
      }
    });
    return {};
  }

 private:
  IndexKey key(std::uint64_t ino) const { return {export_id_, ino}; }

  static void set_id(ObservedFile& file, const IndexRecord& record) {
    file.id = FileId{HandleKind::indexed};
    append_u64(file.id->bytes, file.ino);
    append_u64(file.id->bytes, record.stamp);
  }

  void relink(HandleIndex::Transaction& transaction, Inode& file, NameInDirectory from,
              std::optional<NameInDirectory> to) const {
    HandleIndex::Entry entry = transaction.get(key(file.attributes.ino));
    if (!entry) {
      return;
    }
    std::erase(entry->locations, Location{from.directory.attributes.ino, from.name});
    if (to) {
      add_location(*entry, {to->directory.attributes.ino, to->name});
    } else if (is_last_link(file)) {
      entry.reset();
    }
    transaction.put(key(file.attributes.ino), entry);
  }

  ErrnoOr<Inode> follow_record(std::uint64_t ino, std::uint64_t stamp) {
    const auto entry = index_.get(key(ino));
    if (!entry) {
      return entry.error();
    }
    if (!*entry || (*entry)->stamp != stamp) {
      return kStale;
    }
    auto inode = open_latest_path(ino, **entry);
    if (int steps = kMaxSteps; !inode) {
      inode = walk_to(ino, **entry, steps);
    }
    if (!inode && inode.error() == kStale) {
      return kLost;
    }
    if (inode && (inode->attributes.nlink == 0 || !describes(**entry, observe({}, *inode)))) {
      return kStale;
    }
    return inode;
  }

  ErrnoOr<Inode> open_root() const { return Inode::adopt(::fcntl(root_.fd(), F_DUPFD_CLOEXEC, 0)); }

  /// The names that lead to where a file was last seen, from its own upwards.
  std::vector<std::string> latest_names(const IndexRecord& record) {
    std::vector<std::string> names;
    (void)index_.read([&](HandleIndex::Transaction& transaction) {
      for (IndexRecord step = record; !step.locations.empty() && names.size() < kMaxSteps;) {
        names.push_back(std::move(step.locations.front().name));
        const std::uint64_t above = step.locations.front().directory;
        step = above == root_.attributes.ino ? IndexRecord{}
                                             : transaction.get(key(above)).value_or(IndexRecord{});
      }
    });
    return names;
  }

  /// The usual case, in one system call at any depth. Any failure is left for walk_to() to explain.
  ErrnoOr<Inode> open_latest_path(std::uint64_t ino, const IndexRecord& record) {
    const std::vector<std::string> names = latest_names(record);
    std::string path;
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      path.append(path.empty() ? "" : "/").append(*name);
    }
    auto inode = path.empty() ? kStale : root_.child(path);
    return inode && inode->attributes.ino == ino && inode->dev == root_.dev ? inode : kStale;
  }

  /// Only ever goes down from the root, so what it finds is inside the export. Outdated records
  /// can form a loop, hence the count of steps.
  ErrnoOr<Inode> walk_to(std::uint64_t ino, const IndexRecord& record, int& steps) {
    if (ino == root_.attributes.ino) {
      return open_root();
    }
    Errno failure = kStale;
    for (const Location& location : record.locations) {
      if (--steps < 0) {
        break;
      }
      const auto above = index_.get(key(location.directory));
      if (!above) {
        return above.error();
      }
      const auto directory = walk_to(location.directory, above->value_or(IndexRecord{}), steps);
      auto inode = directory ? directory->child(location.name) : directory.error();
      if (inode && inode->attributes.ino == ino) {
        return inode;
      }
      if (!inode && !is_dead_end(inode.error())) {
        failure = inode.error();
      }
    }
    return failure;
  }

  using Records = std::map<std::uint64_t, IndexRecord>;

  /// Looks for files that were moved behind the server's back, and records where they are. Those
  /// that it does not find are stale until a lookup brings their record back.
  ErrnoOr<void> search(const SearchQueue::Inodes& inodes) {
    Records lost;
    for (const std::uint64_t ino : inodes) {
      const auto record = index_.get(key(ino));
      if (!record) {
        return record.error();
      }
      if (*record) {
        lost[ino] = **record;
      }
    }
    // A client's rename can carry a file past the search, which is then repeated.
    std::uint64_t moves = 0;
    for (int pass = 0; pass < kMaxSearchPasses && !lost.empty() && (pass == 0 || moves != moves_);
         ++pass) {
      moves = moves_;
      if (const auto scanned = scan(lost); !scanned) {
        return scanned;
      }
    }
    const std::lock_guard no_moves(move_mutex_);
    Records gone;
    for (const std::uint64_t ino : inodes) {
      // The record of a file that is too deep to walk to is removed too, or its client would retry
      // for ever.
      const auto record = index_.get(key(ino));
      int steps = kMaxSteps;
      if (record && *record && !walk_to(ino, **record, steps) &&
          (lost.contains(ino) || steps < 0)) {
        gone[ino] = **record;
      }
    }
    return index_.update([&](HandleIndex::Transaction& transaction) {
      for (const auto& [ino, record] : gone) {
        if (transaction.get(key(ino)) == record) {
          transaction.put(key(ino), std::nullopt);
        }
      }
    });
  }

  /// The directories above each file's last known place, deepest first. Most renames stay near.
  std::deque<std::filesystem::path> starting_points(const Records& lost) {
    std::set<std::filesystem::path, std::greater<>> directories{std::filesystem::path()};
    for (const auto& [ino, record] : lost) {
      std::vector<std::string> names = latest_names(record);
      for (std::filesystem::path path; names.size() > 1; names.pop_back()) {
        directories.insert(path /= names.back());
      }
    }
    return {directories.begin(), directories.end()};
  }

  /// Takes each file that it finds out of `lost`.
  ErrnoOr<void> scan(Records& lost) {
    auto directories = starting_points(lost);
    std::set<std::uint64_t> visited;
    std::size_t names = 0;
    const auto goes_on = [&] {
      return !lost.empty() && names < kMaxNamesSearched && !searches_.stopping();
    };
    for (; !directories.empty() && goes_on(); directories.pop_front()) {
      const auto directory = descend(directories.front(), false);
      if (directory && !visited.insert(directory->attributes.ino).second) {
        continue;
      }
      std::vector<std::filesystem::path> found;
      const auto consider = [&](const ListedName& entry) {
        const auto child = is_dot_or_dot_dot(entry.name) ? kStale : directory->child(entry.name);
        if (child && lost.erase(child->attributes.ino) != 0) {
          found.push_back(directories.front() / entry.name);
        }
        if (child && child->is_directory()) {
          directories.push_back(directories.front() / entry.name);
        }
        ++names;
        return goes_on();
      };
      const auto read = directory ? read_names(*directory, 0, consider) : directory.error();
      if (!read && !is_dead_end(read.error()) && read.error().number != EACCES) {
        return read.error();
      }
      for (const std::filesystem::path& path : found) {
        if (const auto recorded = descend(path, true);
            !recorded && !is_dead_end(recorded.error())) {
          return recorded.error();
        }
      }
    }
    return searches_.stopping() ? Errno{EAGAIN} : ErrnoOr<void>();
  }

  ErrnoOr<Inode> descend(const std::filesystem::path& path, bool record_the_way) {
    auto inode = open_root();
    for (auto name = path.begin(); inode && name != path.end(); ++name) {
      auto child = inode->child(*name);
      if (child && record_the_way) {
        ObservedFile seen = observe(*name, *child);
        if (const auto recorded = identify(*inode, {&seen, 1}); !recorded) {
          return recorded.error();
        }
      }
      inode = std::move(child);
    }
    return inode;
  }

  const Inode& root_;
  ExportId export_id_;
  HandleIndex& index_;
  std::uint32_t type_;

  /// Held from a change of name until the index agrees with it.
  std::mutex move_mutex_;
  std::atomic<std::uint64_t> moves_ = 0;
  SearchQueue searches_{[this](const SearchQueue::Inodes& inodes) { return search(inodes); }};
};

}  // namespace

std::unique_ptr<HandleResolver> make_indexed_resolver(const Inode& root, ExportId export_id,
                                                      HandleIndex& index) {
  return std::make_unique<IndexedResolver>(root, export_id, index);
}

}  // namespace rpcrdma::storage
