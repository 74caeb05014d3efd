#pragma once

// This directory owns what belongs to a mount as a whole: the wiring of its parts, the reaction to
// ESTALE, and the shutdown. The parts themselves are in client/inode, client/dir, client/io and
// client/locks. All of them run on the mount's event loop, reach the server only through
// client/protocol, and know no NFS version and nothing of FUSE.

#include <chrono>
#include <memory>

#include "client/dir/changes/directory_editor.hpp"
#include "client/dir/changes/file_creator.hpp"
#include "client/dir/changes/name_remover.hpp"
#include "client/dir/changes/retransmitted.hpp"
#include "client/dir/changes/silly_rename.hpp"
#include "client/dir/dentry_policy.hpp"
#include "client/dir/directory_reader.hpp"
#include "client/dir/entry_timeouts.hpp"
#include "client/dir/fetch_ahead.hpp"
#include "client/dir/name_change_waiters.hpp"
#include "client/dir/name_resolver.hpp"
#include "client/fs/export_monitor.hpp"
#include "client/fs/shutdown.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/access_checker.hpp"
#include "client/inode/acl_reader.hpp"
#include "client/inode/attribute_revalidator.hpp"
#include "client/inode/attribute_writer.hpp"
#include "client/inode/inode.hpp"
#include "client/inode/inode_queries.hpp"
#include "client/inode/xattr_client.hpp"
#include "client/io/file_extents.hpp"
#include "client/io/file_opener.hpp"
#include "client/io/file_reader.hpp"
#include "client/io/file_sync.hpp"
#include "client/io/file_writer.hpp"
#include "client/io/write_behind_pool.hpp"
#include "client/locks/lock_manager.hpp"
#include "client/protocol/protocol.hpp"

namespace rpcrdma::client {

/// A mounted export with the semantics of nfs(5), over any Protocol. It only owns the parts and
/// wires them together: callers use the parts.
///
/// Arguments must outlive the operation that they are passed to. Before destroying the file system,
/// release every file, await `shutdown.run()`, and drop every inode and listing.
struct FileSystem {
  FileSystem(Scheduler& scheduler, Protocol& served_by, const LookupResult& root,
             const CacheSettings& settings, std::shared_ptr<Logger> logger,
             WallClock wall_clock = std::chrono::system_clock::now);
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  ~FileSystem() = default;

  /// For a successor: takes over the errors, open files, locks, silly names and queued data of its
  /// predecessor, and joins the server. The caller owns the files, and must release each.
  InheritedFiles take_over();

  // Each member is given only those above it, so they are destroyed in a safe order.
  Protocol& protocol;
  Context context;
  WriteBehindPool write_behind;
  InodeTable inodes;
  ExportMonitor export_monitor;
  StaleHandles stale_handles;

  // Attributes, access and ACLs.
  AttributeRevalidator attributes;
  AccessChecker access;
  AclReader acls;
  XattrClient xattrs;
  InodeQueries queries;

  // Lookups and listings.
  NameChangeWaiters name_changes;
  DentryPolicy dentry_policy;
  DelegatedFiles delegated;
  SmallFiles small_files;
  EntryTimeouts entry_timeouts;
  DirectoryReader directory_reader;
  StatAhead stat_ahead;
  FetchAhead fetch_ahead;
  NameResolver lookups;

  // Changes to attributes and names.
  AttributeWriter attribute_writer;
  RetransmitSafeOps safe_ops;
  DirectoryEditor editor;
  FileCreator creator;
  SillyRenamer silly_renamer;
  NameRemover remover;

  // Open files.
  FileOpener opener;
  FileReader reader;
  FileWriter writer;
  FileExtents extents;
  LockManager locks;

  Shutdown shutdown;
};

}  // namespace rpcrdma::client
