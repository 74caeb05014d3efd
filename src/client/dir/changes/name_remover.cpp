#include "client/dir/changes/name_remover.hpp"

#include <memory>
#include <string>
#include <utility>

namespace rpcrdma::client {

AsyncResult<void> NameRemover::unlink(const Caller& caller, Inode& directory,
                                      std::string_view name) {
  const auto found = co_await lookups_.resolve(caller, directory, name);
  if (!found) {
    co_return found.error();
  }
  Inode& file = **found;
  if (is_silly_name_of(file, directory, name)) {
    co_return FileError{EBUSY};
  }
  if (!needs_silly_rename(file)) {
    const FileResult<void> removed = co_await editor_.run_removal(
        caller, file, editor_.remove_name(caller, directory, name, false));
    if (removed) {
      file.remove_kernel_dentry(directory, name);
    }
    co_return removed;
  }

  co_return co_await silly_renamer_.unlink_open(caller, file, directory, name);
}

AsyncResult<void> NameRemover::remove_directory(const Caller& caller, Inode& directory,
                                                std::string_view name) {
  const auto found = co_await lookups_.resolve(caller, directory, name);
  if (!found) {
    co_return found.error();
  }
  co_return co_await editor_.run_removal(caller, **found,
                                         editor_.remove_name(caller, directory, name, true));
}

AsyncResult<void> NameRemover::rename(const Caller& caller, Inode& from_directory,
                                      std::string_view from_name, Inode& to_directory,
                                      std::string_view to_name) {
  const auto source = co_await lookups_.resolve(caller, from_directory, from_name);
  if (!source) {
    co_return source.error();
  }
  // Whoever finds the file by its new name must find its data.
  const FileResult<void> stable = co_await (*source)->make_mapped_stable(
      caller.interruption, context_.pages, PageCache::InodeLock::held);
  if (!stable) {
    co_return stable;
  }
  const auto found = co_await lookups_.resolve(caller, to_directory, to_name);
  if (!found && found.error().number != ENOENT) {
    co_return found.error();
  }
  const InodePtr target = found && *found != *source ? *found : nullptr;
  if (is_silly_name_of(**source, from_directory, from_name) ||
      (target && is_silly_name_of(*target, to_directory, to_name))) {
    co_return FileError{EBUSY};
  }

  if (target && needs_silly_rename(*target)) {
    const auto job = std::make_shared<SillyRenamer::Replacement>(SillyRenamer::Replacement{
        Caller{caller.credentials}, *source, from_directory.shared_from_this(),
        std::string(from_name), target, to_directory.shared_from_this(), std::string(to_name)});
    co_return co_await silly_renamer_.replace_open_file(caller.interruption, job);
  }
  AsyncResult<void> move =
      editor_.move_name(caller, **source, from_directory, from_name, to_directory, to_name);
  if (!target) {
    co_return co_await move;
  }
  co_return co_await editor_.run_removal(caller, *target, std::move(move));
}

}  // namespace rpcrdma::client
