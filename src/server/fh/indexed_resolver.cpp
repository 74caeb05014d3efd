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

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kMaxPlaces = 8;
constexpr int kMaxSteps = 2048;
constexpr std::size_t kMaxNamesSearched = 100000;
constexpr int kMaxSearchPasses = 3;

/// How long a call waits for a search before its client is told to retry.
constexpr std::chrono::milliseconds kSearchPatience{250};

// AT_HANDLE_FID, since Linux 6.6: a handle that names a file but cannot open it.
constexpr int kHandleForComparing = 0x200;

constexpr Errno kStale{ESTALE};

/// The index knows the file, but it is not where the index says.
constexpr Errno kLost{EIDRM};

bool is_lost(const Outcome<Node>& found) { return !found && found.error() == kLost; }

/// Whether a failure to walk somewhere means that the way has changed, and not that walking failed.
bool is_dead_end(Errno why) {
  return why == kStale || why.number == ENOENT || why.number == ENOTDIR || why.number == EXDEV;
}

std::uint64_t nanoseconds(Timestamp time) {
  return static_cast<std::uint64_t>(time.seconds) * 1000000000 + time.nanoseconds;
}

bool describes(const IndexRecord& record, const Sighting& file) {
  return file.id ? record.stamp == digest(file.id->bytes) : record.born == nanoseconds(file.born);
}

void add_place(IndexRecord& record, Place place) {
  if (!place.name.empty() && std::ranges::find(record.places, place) == record.places.end()) {
    record.places.insert(record.places.begin(), std::move(place));
    record.places.resize(std::min(record.places.size(), kMaxPlaces));
  }
}

/// What the record of a file must be, now that it has been seen in `directory`.
IndexRecord updated(HandleIndex::Entry old, const Node& directory, const Sighting& file) {
  if (!old || !describes(*old, file) || (file.just_created && !file.id)) {
    old = IndexRecord{file.id ? digest(file.id->bytes) : random_u64(), nanoseconds(file.born)};
  }
  add_place(*old, {directory.attributes.inode, file.name});
  return std::move(*old);
}

class IndexedLocator final : public Locator {
 public:
  IndexedLocator(const Node& root, ExportId export_id, HandleIndex& index)
      : root_(root), export_id_(export_id), index_(index), type_(file_system_type(root)) {}

  HandleKind kind() const noexcept override { return HandleKind::indexed; }

  Outcome<Node> find(const FileId& id) override {
    if (id.bytes.size() != 16) {
      return kStale;
    }
    const std::uint64_t inode = read_u64(id.bytes);
    const std::uint64_t stamp = read_u64(std::string_view(id.bytes).substr(8));
    auto found = follow_record(inode, stamp);
    if (is_lost(found)) {
      const std::lock_guard no_moves(move_mutex_);
      found = follow_record(inode, stamp);
    }
    if (is_lost(found)) {
      const auto searched = searches_.await(inode, kSearchPatience);
      found = searched ? follow_record(inode, stamp) : searched.error();
    }
    return is_lost(found) ? Errno{EAGAIN} : std::move(found);
  }

  Sighting observe(std::string name, const Node& file) const override {
    Sighting seen{.name = std::move(name), .inode = file.attributes.inode};
    // The first change to a file in an overlay's lower layer gives it a new birth time.
    if (type_ == OVERLAYFS_SUPER_MAGIC) {
      seen.id = kernel_file_id(file, kHandleForComparing);
      return seen;
    }
    seen.born = file.born;
    if (type_ != FUSE_SUPER_MAGIC) {
      seen.id = kernel_file_id(file);
    }
    return seen;
  }

  Outcome<void> identify(const Node& directory, std::span<Sighting> files) override {
    std::vector<Sighting*> news;
    for (Sighting& file : files) {
      const auto old = index_.get(key(file.inode));
      if (!old) {
        return old.error();
      }
      if (*old == updated(*old, directory, file)) {
        set_id(file, **old);
      } else {
        news.push_back(&file);
      }
    }
    if (news.empty()) {
      return {};
    }
    return index_.update([&](HandleIndex::Transaction& transaction) {
      for (Sighting* file : news) {
        const IndexRecord record = updated(transaction.get(key(file->inode)), directory, *file);
        transaction.put(key(file->inode), record);
        set_id(*file, record);
      }
    });
  }

  Outcome<void> move(Link from, std::optional<Link> to,
                     const Function<Outcome<void>()>& change) override {
    const std::lock_guard moving(move_mutex_);
    // Holding both files keeps their inode numbers from being reused before the records are right.
    auto moved = from.directory.child(from.name);
    auto replaced = to ? to->directory.child(to->name) : Outcome<Node>(Errno{ENOENT});
    if (const auto changed = change(); !changed) {
      return changed;
    }
    moves_ += to ? 1 : 0;
    if (moved && replaced && moved->same_file(*replaced)) {
      return {};  // Renaming one link of a file onto another does nothing.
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
  IndexKey key(std::uint64_t inode) const { return {export_id_, inode}; }

  static void set_id(Sighting& file, const IndexRecord& record) {
    file.id = FileId{HandleKind::indexed};
    append_u64(file.id->bytes, file.inode);
    append_u64(file.id->bytes, record.stamp);
  }

  void relink(HandleIndex::Transaction& transaction, Node& file, Link from,
              std::optional<Link> to) const {
    HandleIndex::Entry entry = transaction.get(key(file.attributes.inode));
    if (!entry) {
      return;
    }
    std::erase(entry->places, Place{from.directory.attributes.inode, from.name});
    if (to) {
      add_place(*entry, {to->directory.attributes.inode, to->name});
    } else if (file.is_directory() || file.attributes.links <= 1) {
      entry.reset();
    }
    transaction.put(key(file.attributes.inode), entry);
  }

  Outcome<Node> follow_record(std::uint64_t inode, std::uint64_t stamp) {
    const auto entry = index_.get(key(inode));
    if (!entry) {
      return entry.error();
    }
    if (!*entry || (*entry)->stamp != stamp) {
      return kStale;
    }
    int steps = kMaxSteps;
    auto node = walk_to(inode, **entry, steps);
    if (!node && node.error() == kStale) {
      return kLost;
    }
    if (node && (node->attributes.links == 0 || !describes(**entry, observe({}, *node)))) {
      return kStale;
    }
    return node;
  }

  Outcome<Node> open_root() const { return Node::adopt(::fcntl(root_.fd(), F_DUPFD_CLOEXEC, 0)); }

  /// Only ever goes down from the root, so what it finds is inside the export. Outdated records
  /// can form a loop, hence the count of steps.
  Outcome<Node> walk_to(std::uint64_t inode, const IndexRecord& record, int& steps) {
    if (inode == root_.attributes.inode) {
      return open_root();
    }
    Errno failure = kStale;
    for (const Place& place : record.places) {
      if (--steps < 0) {
        break;
      }
      const auto above = index_.get(key(place.directory));
      if (!above) {
        return above.error();
      }
      const auto directory = walk_to(place.directory, above->value_or(IndexRecord{}), steps);
      auto node = directory ? directory->child(place.name) : directory.error();
      if (node && node->attributes.inode == inode) {
        return node;
      }
      if (!node && !is_dead_end(node.error())) {
        failure = node.error();
      }
    }
    return failure;
  }

  using Records = std::map<std::uint64_t, IndexRecord>;

  /// Looks for files that were moved behind the server's back, and records where they are. Those
  /// that it does not find are stale until a lookup brings their record back.
  Outcome<void> search(const SearchQueue::Inodes& inodes) {
    Records lost;
    for (const std::uint64_t inode : inodes) {
      const auto record = index_.get(key(inode));
      if (!record) {
        return record.error();
      }
      if (*record) {
        lost[inode] = **record;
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
    for (const std::uint64_t inode : inodes) {
      // One that is too deep to walk to goes too, or its client would retry for ever.
      const auto record = index_.get(key(inode));
      int steps = kMaxSteps;
      if (record && *record && !walk_to(inode, **record, steps) &&
          (lost.contains(inode) || steps < 0)) {
        gone[inode] = **record;
      }
    }
    return index_.update([&](HandleIndex::Transaction& transaction) {
      for (const auto& [inode, record] : gone) {
        if (transaction.get(key(inode)) == record) {
          transaction.put(key(inode), std::nullopt);
        }
      }
    });
  }

  /// The directories above each file's last known place, deepest first. Most renames stay near.
  std::deque<std::filesystem::path> starting_points(const Records& lost) {
    std::set<std::filesystem::path, std::greater<>> directories{std::filesystem::path()};
    for (const auto& [inode, record] : lost) {
      std::vector<std::string> names;
      for (IndexRecord step = record; !step.places.empty() && names.size() < kMaxSteps;) {
        names.push_back(step.places.front().name);
        const auto above = index_.get(key(step.places.front().directory));
        step = above && *above ? **above : IndexRecord{};
      }
      for (std::filesystem::path path; names.size() > 1; names.pop_back()) {
        directories.insert(path /= names.back());
      }
    }
    return {directories.begin(), directories.end()};
  }

  /// Takes each file that it finds out of `lost`.
  Outcome<void> scan(Records& lost) {
    auto directories = starting_points(lost);
    std::set<std::uint64_t> visited;
    std::size_t names = 0;
    const auto goes_on = [&] {
      return !lost.empty() && names < kMaxNamesSearched && !searches_.stopping();
    };
    for (; !directories.empty() && goes_on(); directories.pop_front()) {
      const auto directory = descend(directories.front(), false);
      if (directory && !visited.insert(directory->attributes.inode).second) {
        continue;
      }
      std::vector<std::filesystem::path> found;
      const auto consider = [&](const ListedName& entry) {
        const auto child = is_dot_or_dot_dot(entry.name) ? kStale : directory->child(entry.name);
        if (child && lost.erase(child->attributes.inode) != 0) {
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
    return searches_.stopping() ? Errno{EAGAIN} : Outcome<void>();
  }

  Outcome<Node> descend(const std::filesystem::path& path, bool record_the_way) {
    auto node = open_root();
    for (auto name = path.begin(); node && name != path.end(); ++name) {
      auto child = node->child(*name);
      if (child && record_the_way) {
        Sighting seen = observe(*name, *child);
        if (const auto recorded = identify(*node, {&seen, 1}); !recorded) {
          return recorded.error();
        }
      }
      node = std::move(child);
    }
    return node;
  }

  const Node& root_;
  ExportId export_id_;
  HandleIndex& index_;
  std::uint32_t type_;

  /// Held from a change of name until the index agrees with it.
  std::mutex move_mutex_;
  std::atomic<std::uint64_t> moves_ = 0;
  SearchQueue searches_{[this](const SearchQueue::Inodes& inodes) { return search(inodes); }};
};

}  // namespace

std::unique_ptr<Locator> make_indexed_locator(const Node& root, ExportId export_id,
                                              HandleIndex& index) {
  return std::make_unique<IndexedLocator>(root, export_id, index);
}

}  // namespace rpcrdma::storage
