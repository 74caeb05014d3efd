#include "client/dir/changes/directory_editor.hpp"

namespace rpcrdma::client {

AsyncResult<void> DirectoryEditor::link(const Caller& caller, Inode& file, Inode& directory,
                                        std::string_view name) {
  const FileResult<void> stable = co_await file.make_mapped_stable(
      caller.interruption, context_.pages, PageCache::InodeLock::held);
  if (!stable) {
    co_return stable;
  }
  const LogicalTime asked = context_.next_time();
  const auto linked = co_await safe_ops_.link(caller, file.handle, directory.handle, name);
  if (!linked) {
    file.cache.changed();
    directory.cache.changed();
    co_return stale_handles_.note_error(file, linked.error());
  }
  directory.cache.changed(linked->second);
  file.cache.observe(linked->first, asked);
  file.cache.changed();
  dentry_policy_.remember(directory, name, &file);
  co_return {};
}

AsyncResult<void> DirectoryEditor::remove_name(const Caller& caller, Inode& directory,
                                               std::string_view name, bool is_directory) {
  const auto removed = co_await safe_ops_.remove(caller, directory.handle, name, is_directory);
  directory.dentries().remove(name);
  if (!removed) {
    directory.cache.changed();
    co_return stale_handles_.note_error(directory, removed.error());
  }
  directory.cache.changed(*removed);
  co_return {};
}

AsyncResult<void> DirectoryEditor::move_name(const Caller& caller, Inode& file,
                                             Inode& from_directory, std::string_view from_name,
                                             Inode& to_directory, std::string_view to_name) {
  const Generation generation = from_directory.cache.generation();
  const auto moved =
      co_await safe_ops_.rename(caller, file.cache.get().file_id, from_directory.handle, from_name,
                                to_directory.handle, to_name);
  const BothChanged after = moved ? *moved : BothChanged{};
  from_directory.dentries().remove(from_name);
  to_directory.dentries().remove(to_name);
  from_directory.cache.changed(after.first);
  to_directory.cache.changed(after.second);
  file.cache.changed();
  if (!moved) {
    co_return stale_handles_.note_error(from_directory, moved.error());
  }
  // The kernel moves its dentry to the new name, and keeps the rest of the dentry's timeout.
  file.remove_kernel_dentry(from_directory, from_name);
  if (!to_name.starts_with(kSillyPrefix)) {
    entry_timeouts_.note_kernel_dentry(file, to_directory, to_name, file.cache.generation());
  }
  // If another client changed the directory too, the old name may have belonged to another file by
  // the time of our RENAME.
  if (from_directory.cache.generation() == generation) {
    dentry_policy_.remember(to_directory, to_name, &file);
  } else {
    to_directory.dentries().forget(to_name);
  }
  co_return {};
}

AsyncResult<void> DirectoryEditor::run_removal(const Caller& caller, Inode& file,
                                               AsyncResult<void> removal) {
  ++file.removals;
  // Writes that are still queued would find the file gone. And close(2) returns before a silly name
  // is removed, which would make an rmdir fail with ENOTEMPTY.
  FileResult<void> outcome = co_await file.make_stable(caller.interruption);
  if (outcome) {
    outcome = co_await name_changes_.await_zero(caller, file.silly_removals);
  }
  if (outcome) {
    outcome = co_await removal;
    file.unlinked = outcome && (file.is_directory() || file.cache.get().links <= 1);
    file.save_state();
    file.cache.changed();
    if (file.unlinked && file.cache.delegation()) {
      file.cache.delegation()->give_back();  // The server frees the file only then.
    }
  }
  --file.removals;
  name_changes_.notify_all();
  co_return outcome;
}

}  // namespace rpcrdma::client
