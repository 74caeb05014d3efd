#pragma once

// This directory owns the client's inodes and what is cached about each: attributes, access rights,
// ACLs and the validity of its data. Everything runs on the mount's event loop. It reaches the
// server through client/protocol, and may call client/dir, client/io and client/locks, whose state
// an inode owns. It reports errors to the StaleHandles of client/fs.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "client/dir/dentry_cache.hpp"
#include "client/inode/attribute_cache.hpp"
#include "client/inode/data_validity.hpp"
#include "client/io/write_behind.hpp"

namespace rpcrdma::client {

class FileLocks;
class InodeTable;
using InodePtr = std::shared_ptr<Inode>;

/// FUSE's nodeid. It is never reused on one mount, and the root's is 1.
using NodeId = std::uint64_t;

inline constexpr NodeId kRootNodeId = 1;

/// The start of every name that a silly rename makes.
inline constexpr std::string_view kSillyPrefix = ".nfs";

/// The name that a silly rename gave to an open file, to keep the file alive: see SillyRenamer.
struct SillyName {
  InodePtr directory;
  std::string name;
  Credentials remover;
  Record saved;
};

/// A dentry that the kernel may have cached, and can use to reach a file without a LOOKUP.
struct KernelDentry {
  std::weak_ptr<Inode> directory;
  std::string name;
  Generation generation = 0;  ///< The file's, when the server last said that it has this name.
  TimePoint until;
  Record saved;  ///< Its word is `until`.
};

/// A read that waits for the server, and what has been written in its range since it began.
struct ReadInFlight {
  ByteRange range;
  ExtentMap newer;
};

/// One of the server's files, for as long as anything here refers to it. It owns its dentries,
/// writes and locks, each of which refers back to it.
struct Inode : std::enable_shared_from_this<Inode> {
  Inode(InodeTable& owner, Context& context, NodeId number, FileHandle file,
        const Attributes& attributes, Record inherited = {});
  Inode(const Inode&) = delete;
  Inode& operator=(const Inode&) = delete;
  ~Inode();

  bool is_directory() const noexcept { return S_ISDIR(cache.get().mode); }

  /// The cached attributes, with the data and the changes that the server has yet to confirm.
  Attributes attributes() const;

  WritebackErrors writeback_errors() const { return writes ? writes->errors() : WritebackErrors{}; }

  /// Whether no other client can have the file open. Data that is queued now reaches the server
  /// before that ends, unless the server revokes the delegation.
  bool holds_write_delegation() const {
    return cache.is_vouched_for() && cache.delegation()->is_write();
  }

  /// Whether a delegation shows that the file still has a name that it had at `generation`.
  bool still_has_names_of(Generation generation) const {
    return generation == cache.generation() && cache.is_vouched_for();
  }

  bool has_deferred_change() const noexcept { return writes && writes->has_deferred(); }

  /// Await it before a call that the file's owner or mode decides. It fails only if interrupted.
  AsyncResult<void> send_deferred_change(Interruption* interruption) const;

  /// Commits the data that was written through this mount. It fails only if interrupted.
  AsyncResult<void> make_stable(Interruption* interruption) const;

  /// The same, after the kernel has written back the pages of shared mappings.
  AsyncResult<void> make_mapped_stable(Interruption* interruption, PageCache* pages,
                                       PageCache::InodeLock lock, pid_t user = 0);

  /// Only for a directory. The cache is cleared first if another client has changed the directory.
  DentryCache& dentries();
  void drop_own_dentry() const;

  /// Only for a regular file.
  void add_kernel_dentry(KernelDentry dentry, TimePoint now);
  void remove_kernel_dentry(const Inode& directory, std::string_view name);

  /// Call it after a change to `unlinked`, `lock_losses` or the writeback errors.
  void save_state();
  Journal& journal() const noexcept;

  const NodeId nodeid;
  const FileHandle handle;
  Record saved;  ///< Its word is the kernel's nlookup.
  Record saved_state;
  AttributeCache cache;
  DataValidity data{cache};
  DentryCache::BackPointer own_dentry;
  std::vector<KernelDentry> kernel_dentries;
  std::vector<ReadInFlight*> reads;
  std::unique_ptr<WriteBehind> writes;  ///< Made by the first change.
  std::unique_ptr<FileLocks> locks;     ///< Made by the first lock.

  std::size_t opens = 0;
  /// Opens for both reading and writing, as a writable mapping needs.
  std::size_t mappable_opens = 0;
  /// Whoever has created the file and opened it, until the first close.
  std::shared_ptr<const Caller> creator;

  std::unique_ptr<SillyName> silly_name;
  std::size_t removals = 0;  ///< Calls in flight that remove one of its names with no silly rename.
  bool unlinked = false;     ///< We have removed what seemed to be its last name.
  std::size_t silly_removals = 0;  ///< Silly names in this directory that are being removed.
  std::size_t replacements = 0;    ///< Renames over an open file that involve this directory.

  std::size_t acl_fetches = 0;  ///< In flight.
  /// The generation at which AclOps::find_plain() last asked about it.
  std::optional<Generation> hinted;

  std::optional<Generation> lacks_xattrs;  ///< The generation at which it had no xattrs.

  std::uint64_t lock_losses = 0;
  /// Those of `mappable_opens` that are older than the last lost lock.
  std::size_t lost_mappable_opens = 0;

  /// Until then, the kernel may have cached dentries in this directory.
  TimePoint kernel_dentries_expire;

 private:
  InodeTable& table_;
  std::unique_ptr<DentryCache> dentries_;
  Generation dentries_generation_ = 0;
};

/// The inodes of a mount, one for each filehandle. It must outlive them.
class InodeTable {
 public:
  /// A predecessor's inodes come back with their nodeids, and with expired attributes.
  InodeTable(Context& context, const LookupResult& root);
  InodeTable(const InodeTable&) = delete;
  InodeTable& operator=(const InodeTable&) = delete;
  ~InodeTable() = default;

  const InodePtr& root() const noexcept { return root_; }

  /// For st_ino: the file id, unless the file is on another of the server's file systems than the
  /// root.
  std::uint64_t inode_number(std::uint64_t file_id, std::uint64_t file_system) const;
  std::uint64_t inode_number(const Attributes& file) const {
    return inode_number(file.file_id, file.file_system);
  }

  /// Finds or makes the inode, and merges the attributes. A filehandle that comes back with another
  /// type has been reused for a new file, and gets a new inode.
  InodePtr intern(const FileHandle& handle, const Attributes& attributes, LogicalTime asked);

  /// Null if there is none.
  InodePtr find(const FileHandle& handle) const;

  /// The predecessor's inodes, which are kept until end_takeover(). inherited() may give null.
  const std::unordered_map<NodeId, InodePtr>& all_inherited() const noexcept { return inherited_; }
  InodePtr inherited(NodeId nodeid) const;
  void end_takeover() { inherited_ = {}; }

 private:
  friend struct Inode;

  void inherit_inodes();
  void inherit_kernel_dentries();

  Context& context_;
  std::unordered_map<std::string_view, Inode*> inodes_;  ///< Each key is its inode's handle.
  NegativeDentries negative_dentries_;
  NodeId last_nodeid_ = 0;
  // Last, since an inode uses the other members when it is made and destroyed.
  std::unordered_map<NodeId, InodePtr> inherited_;
  InodePtr root_;
};

}  // namespace rpcrdma::client
