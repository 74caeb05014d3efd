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

#include "storage/bytes.hpp"
#include "storage/handle_index.hpp"
#include "storage/locator.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kMaxPlaces = 8;
constexpr int kMaxSteps = 2048;
constexpr std::size_t kMaxNamesSearched = 100000;

// AT_HANDLE_FID, since Linux 6.6: a handle that names a file but cannot open it.
constexpr int kHandleForComparing = 0x200;

constexpr Errno kStale{ESTALE};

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

/// What the record of a file must be, now that it has been seen in `folder`.
IndexRecord updated(HandleIndex::Entry old, const Node& folder, const Sighting& file) {
  if (!old || !describes(*old, file) || (file.just_created && !file.id)) {
    old = IndexRecord{file.id ? digest(file.id->bytes) : random_u64(), nanoseconds(file.born)};
  }
  add_place(*old, {folder.attributes.inode, file.name});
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
    if (auto node = find_again(inode, stamp, false); node || node.error() != kStale) {
      return node;
    }
    const std::lock_guard no_moves(move_mutex_);
    return find_again(inode, stamp, true);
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

  Outcome<void> identify(const Node& folder, std::span<Sighting> files) override {
    std::vector<Sighting*> news;
    for (Sighting& file : files) {
      const auto old = index_.get(key(file.inode));
      if (!old) {
        return old.error();
      }
      if (*old == updated(*old, folder, file)) {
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
        const IndexRecord record = updated(transaction.get(key(file->inode)), folder, *file);
        transaction.put(key(file->inode), record);
        set_id(*file, record);
      }
    });
  }

  Outcome<void> move(Link from, std::optional<Link> to,
                     const Function<Outcome<void>()>& change) override {
    const std::lock_guard moving(move_mutex_);
    // Holding both files keeps their inode numbers from being reused before the records are right.
    auto moved = from.folder.child(from.name);
    auto replaced = to ? to->folder.child(to->name) : Outcome<Node>(Errno{ENOENT});
    if (const auto changed = change(); !changed) {
      return changed;
    }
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
    std::erase(entry->places, Place{from.folder.attributes.inode, from.name});
    if (to) {
      add_place(*entry, {to->folder.attributes.inode, to->name});
    } else if (file.is_folder() || file.attributes.links <= 1) {
      entry.reset();
    }
    transaction.put(key(file.attributes.inode), entry);
  }

  Outcome<Node> find_again(std::uint64_t inode, std::uint64_t stamp, bool may_search) {
    const auto entry = index_.get(key(inode));
    if (!entry) {
      return entry.error();
    }
    if (!*entry || (*entry)->stamp != stamp) {
      return kStale;
    }
    int steps = kMaxSteps;
    auto node = walk_to(inode, **entry, steps);
    if (!node && node.error() == kStale && may_search) {
      node = search(inode, **entry);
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
      const auto above = index_.get(key(place.folder));
      if (!above) {
        return above.error();
      }
      const auto folder = walk_to(place.folder, above->value_or(IndexRecord{}), steps);
      auto node = folder ? folder->child(place.name) : folder.error();
      if (node && node->attributes.inode == inode) {
        return node;
      }
      if (!node && !is_dead_end(node.error())) {
        failure = node.error();
      }
    }
    return failure;
  }

  /// Looks for a file that was moved behind the server's back, nearest the root first.
  Outcome<Node> search(std::uint64_t inode, const IndexRecord& record) {
    std::deque<std::filesystem::path> folders(1);
    std::optional<std::filesystem::path> found;
    std::size_t names = 0;
    for (; !folders.empty() && !found && names < kMaxNamesSearched; folders.pop_front()) {
      const auto folder = descend(folders.front(), false);
      const auto consider = [&](const ListedName& entry) {
        const auto child = is_dot_or_dot_dot(entry.name) ? kStale : folder->child(entry.name);
        if (child && child->attributes.inode == inode) {
          found = folders.front() / entry.name;
        } else if (child && child->is_folder()) {
          folders.push_back(folders.front() / entry.name);
        }
        return !found && ++names < kMaxNamesSearched;
      };
      const auto read = folder ? read_names(*folder, 0, consider) : folder.error();
      if (!read && !is_dead_end(read.error()) && read.error().number != EACCES) {
        return read.error();
      }
    }
    if (found) {
      auto node = descend(*found, true);
      return node && node->attributes.inode == inode ? std::move(node) : kStale;
    }
    // Spares the next call the search. A lookup of the file brings its record back.
    (void)index_.update([&](HandleIndex::Transaction& transaction) {
      if (transaction.get(key(inode)) == record) {
        transaction.put(key(inode), std::nullopt);
      }
    });
    return kStale;
  }

  Outcome<Node> descend(const std::filesystem::path& path, bool record_the_way) {
    auto node = open_root();
    for (auto name = path.begin(); node && name != path.end(); ++name) {
      auto child = node->child(*name);
      if (child && record_the_way) {
        Sighting seen = observe(*name, *child);
        (void)identify(*node, {&seen, 1});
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
};

}  // namespace

std::unique_ptr<Locator> make_indexed_locator(const Node& root, ExportId export_id,
                                              HandleIndex& index) {
  return std::make_unique<IndexedLocator>(root, export_id, index);
}

}  // namespace rpcrdma::storage
