#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "client/dir/name_cache.hpp"
#include "client/inode/attribute_cache.hpp"
#include "client/inode/data_validity.hpp"
#include "client/io/write_behind.hpp"

namespace rpcrdma::client {

class FileLocks;
class NodeTable;
using NodePtr = std::shared_ptr<Node>;

/// Never used twice on one mount. The root's is 1.
using NodeId = std::uint64_t;

/// The name that keeps an open file alive after its own was removed.
struct HiddenName {
  NodePtr directory;
  std::string name;
  Credentials remover;
};

/// A name by which the kernel may reach a file without asking.
struct SharedName {
  std::weak_ptr<Node> directory;
  std::string name;
  Generation generation = 0;  ///< The file's, when the server last said that it has this name.
  TimePoint until;
};

/// A read that waits for the server, and what has been written in its range since it began.
struct ReadInFlight {
  ByteRange range;
  ExtentMap newer;
};

/// One of the server's files, for as long as anything here refers to it. It owns its names, writes
/// and locks, each of which refers back to it.
struct Node : std::enable_shared_from_this<Node> {
  Node(NodeTable& owner, Context& context, NodeId number, Handle file,
       const Attributes& attributes);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  bool is_directory() const noexcept { return S_ISDIR(cache.get().mode); }

  /// The attributes, with a size that counts data that the server may lack.
  Attributes attributes() const;

  LateErrors late_errors() const { return writes ? writes->errors() : LateErrors{}; }

  /// Puts what was written through us on stable storage. It fails only if interrupted.
  Pending<void> make_stable(Interruption* interruption) const;

  /// The same, with what was written to a shared mapping.
  Pending<void> make_mapped_stable(Interruption* interruption, PageCache* pages,
                                   PageCache::InodeLock lock, pid_t user = 0);

  /// Of a directory. Any names that another client's change has put in doubt are gone.
  NameCache& names();
  void forget_own_name() const;

  /// Of a regular file.
  void share_name(SharedName shared, TimePoint now);
  void unshare_name(const Node& directory, std::string_view name);

  const NodeId id;
  const Handle handle;
  AttributeCache cache;
  DataValidity data{cache};
  NameCache::Link own_name;
  std::vector<SharedName> shared_names;
  std::vector<ReadInFlight*> reads;
  std::unique_ptr<WriteBehind> writes;  ///< Made by the first change.
  std::unique_ptr<FileLocks> locks;     ///< Made by the first lock.

  std::size_t opens = 0;
  std::size_t mappable_opens = 0;  ///< For reading and writing, as a writable mapping needs.
  std::unique_ptr<HiddenName> hidden;
  std::size_t removals = 0;         ///< Calls in flight that take a name from it, and hide none.
  bool unlinked = false;            ///< We have removed what seemed to be its last name.
  std::size_t departing_names = 0;  ///< Hidden names in this directory that are about to go.
  std::size_t replacements = 0;     ///< Renames over an open file that involve this directory.

  std::size_t acl_fetches = 0;       ///< In flight.
  std::optional<Generation> hinted;  ///< When the server was last asked whether it has any ACL.

  std::optional<Generation> lacks_xattrs;  ///< When the server last said so.

  std::uint64_t lock_losses = 0;
  std::size_t lost_mappable_opens = 0;  ///< Those of `mappable_opens` from before the last loss.

  /// Until then, names in this directory may be in a cache that checks nobody's rights.
  TimePoint names_shared_until;

 private:
  NodeTable& table_;
  std::unique_ptr<NameCache> names_;
  Generation names_generation_ = 0;
};

/// Makes sure that one handle has one node. It must outlive them.
class NodeTable {
 public:
  explicit NodeTable(Context& context) noexcept : context_(context) {}

  /// A handle that comes back with another type has been given to a new file, and gets a new node.
  NodePtr intern(const Handle& handle, const Attributes& attributes, Ticket asked);

  /// Null if there is none.
  NodePtr find(const Handle& handle) const;

 private:
  friend struct Node;

  Context& context_;
  std::unordered_map<std::string_view, Node*> nodes_;  ///< Each key is its node's handle.
  MissingNames missing_names_;
  NodeId last_id_ = 0;
};

}  // namespace rpcrdma::client
