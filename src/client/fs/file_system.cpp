#include "client/fs/file_system.hpp"

#include <utility>

namespace rpcrdma::client {

FileSystem::FileSystem(Scheduler& scheduler, Protocol& served_by, const LookupResult& root,
                       const CacheSettings& settings, std::shared_ptr<Logger> logger,
                       WallClock wall_clock)
    : protocol(served_by),
      context{scheduler, protocol, settings, std::move(logger), std::move(wall_clock)},
      write_behind(context, protocol.data_ops(), protocol.metadata_ops()),
      inodes(context, root),
      export_monitor(context, protocol.metadata_ops(), root.handle),
      stale_handles(context, export_monitor),
      attributes(context, protocol.metadata_ops(), stale_handles),
      access(context, protocol.metadata_ops(), stale_handles, attributes),
      acls(context, protocol.acl_ops(), inodes, stale_handles),
      xattrs(context, protocol.xattr_ops(), stale_handles),
      queries(protocol.metadata_ops(), stale_handles),
      name_changes(scheduler),
      dentry_policy(context, stale_handles),
      delegated(context, protocol.delegation_ops(), inodes),
      small_files(context, protocol.delegation_ops(), inodes, dentry_policy, delegated),
      entry_timeouts(context, acls, dentry_policy),
      directory_reader(context, protocol.directory_ops(), inodes, access, dentry_policy,
                       entry_timeouts, name_changes),
      stat_ahead(context, directory_reader),
      fetch_ahead(context, small_files, stat_ahead),
      lookups(context, protocol.directory_ops(), inodes, stale_handles, attributes, access,
              dentry_policy, entry_timeouts, name_changes, stat_ahead),
      attribute_writer(context, protocol.metadata_ops(), protocol.acl_ops(), stale_handles,
                       attributes, acls, entry_timeouts, write_behind),
      safe_ops(context, protocol.metadata_ops(), protocol.directory_ops()),
      editor(context, safe_ops, stale_handles, dentry_policy, entry_timeouts, name_changes),
      creator(context, safe_ops, protocol.open_ops(), inodes, stale_handles, acls, dentry_policy),
      silly_renamer(context, lookups, editor, name_changes),
      remover(context, lookups, editor, silly_renamer),
      opener(context, protocol.open_ops(), inodes, stale_handles, attributes, access,
             attribute_writer, lookups, name_changes, creator, silly_renamer, delegated,
             small_files),
      reader(context, protocol.data_ops(), stale_handles),
      writer(context, attributes, write_behind),
      extents(context, protocol.extent_ops(), stale_handles, attributes, write_behind),
      locks(context, protocol.lock_ops(), protocol.open_ops(), inodes, attributes),
      shutdown(context, protocol, write_behind, export_monitor) {}

InheritedFiles FileSystem::take_over() {
  for (Record& record : context.journal().inherit(RecordKind::inode_state)) {
    NodeId nodeid = 0;
    record.read(nodeid);
    if (const InodePtr inode = inodes.inherited(nodeid)) {
      WritebackErrors errors;
      record.read(nodeid, inode->unlinked, inode->lock_losses, errors);
      write_behind.of(*inode).inherit(errors);
      inode->saved_state = std::move(record);
    }
  }
  InheritedFiles files = opener.inherit();
  std::set<OpenState> in_use;
  for (const auto& [id, file] : files) {
    in_use.insert(file->opener->open_state);
  }
  // Data first, so that a lock or a silly name that is being given up waits for it.
  write_behind.inherit(inodes);
  locks.inherit(files, in_use);
  silly_renamer.inherit(inodes);
  protocol.take_over(in_use);
  return files;
}

}  // namespace rpcrdma::client
