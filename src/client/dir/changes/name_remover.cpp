#include "client/dir/changes/name_remover.hpp"

#include <memory>
#include <string>
#include <utility>

namespace rpcrdma::client {

AsyncResult<InodePtr> NameRemover::resolve_subject(const Caller& caller, Inode& directory,
                                                   std::string_view name) {
  const FileResult<void> recovered = co_await silly_renamer_.await_recovery(caller);
  if (!recovered) {
    co_return recovered.error();
  }
  const auto earlier = co_await context_.earlier_outcome(caller);
  if (!earlier) {
    co_return earlier.error();
  }
  if (*earlier == Receipt::Outcome::done) {
    co_return InodePtr();
  }
  auto found = co_await lookups_.resolve(caller, directory, name);
  if (*earlier == Receipt::Outcome::in_doubt &&
      (found ? (*found)->cache.get().file_id != caller.receipt->choice()
             : found.error().number == ENOENT)) {
    co_return InodePtr();
  }
  if (found && caller.receipt) {
    caller.receipt->choose((*found)->cache.get().file_id);
  }
  co_return found;
}

/// The file has lost its old name. If it lacks the new one too, another client may have moved it.
AsyncResult<void> NameRemover::confirm_rename(const Caller& caller, Inode& to_directory,
                                              std::string_view to_name) {
  if (caller.receipt->outcome() == Receipt::Outcome::done) {
    co_return {};
  }
  const auto found = co_await lookups_.ask_server(caller, to_directory, to_name);
  if (found && (*found)->cache.get().file_id == caller.receipt->choice()) {
    co_return {};
  }
  log_in_doubt(context_, "rename", to_name);
  co_return found ? FileError{ENOENT} : found.error();
}

AsyncResult<void> NameRemover::unlink(const Caller& caller, Inode& directory,
                                      std::string_view name) {
  const auto found = co_await resolve_subject(caller, directory, name);
  if (!found || !*found) {
    co_return found ? FileResult<void>() : found.error();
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
  const auto found = co_await resolve_subject(caller, directory, name);
  if (!found || !*found) {
    co_return found ? FileResult<void>() : found.error();
  }
  co_return co_await editor_.run_removal(caller, **found,
                                         editor_.remove_name(caller, directory, name, true));
}

AsyncResult<void> NameRemover::rename(const Caller& caller, Inode& from_directory,
                                      std::string_view from_name, Inode& to_directory,
                                      std::string_view to_name) {
  const auto source = co_await resolve_subject(caller, from_directory, from_name);
  if (!source) {
    co_return source.error();
  }
  if (!*source) {
    co_return co_await confirm_rename(caller, to_directory, to_name);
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
        std::string(from_name), target, to_directory.shared_from_this(), std::string(to_name),
        caller.receipt});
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
