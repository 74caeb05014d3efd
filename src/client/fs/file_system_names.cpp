// Making, moving and removing names.
//
// A server frees a file with its last name, open or not. So a file that is open here gets a hidden
// name in place of the one that it loses, and the last close removes that.

#include <fmt/core.h>

#include "client/dir/retransmitted.hpp"
#include "client/fs/file_system.hpp"
#include "support/printable.hpp"

namespace rpcrdma::client {
namespace {

constexpr std::string_view kHiddenPrefix = ".nfs";

bool is_hidden_as(const Inode& file, const Inode& directory, std::string_view name) {
  return file.silly_name && file.silly_name->directory.get() == &directory &&
         file.silly_name->name == name;
}

bool needs_hiding(const Inode& file) { return file.opens > 0 && !file.silly_name; }

void hide(Inode& file, Inode& directory, std::string name, const Caller& caller) {
  file.silly_name = std::make_unique<SillyName>(
      SillyName{directory.shared_from_this(), std::move(name), caller.credentials});
}

/// In a sticky directory, a user could make a second link to another's file and never remove it.
bool could_remove_a_link(const Credentials& user, const Inode& directory, const Inode& file) {
  const Attributes& parent = directory.cache.get();
  return (parent.mode & S_ISVTX) == 0 || user.uid == parent.uid || user.uid == file.cache.get().uid;
}

/// Only a soft mount fails a call that got no answer.
bool may_yet_run(const CacheSettings& settings, FileError failure) {
  return settings.soft_timeout && (failure.number == EIO || failure.number == ETIMEDOUT);
}

}  // namespace

/// A rename over a file that is open here.
struct FileSystem::Replacement {
  Caller caller;  ///< With no interruption.
  InodePtr source;
  InodePtr from_directory;
  std::string from_name;
  InodePtr target;
  InodePtr to_directory;
  std::string to_name;
  std::optional<FileResult<void>> outcome;
};

AsyncResult<InodePtr> FileSystem::make(const Caller& caller, Inode& directory,
                                       std::string_view name, const NewFile& wanted) {
  const auto made = co_await make_file(caller, directory, name, wanted);
  if (!made) {
    co_return made.error();
  }
  co_return made->inode;
}

AsyncResult<FileSystem::Made> FileSystem::make_file(const Caller& caller, Inode& directory,
                                                    std::string_view name, const NewFile& wanted) {
  NewFile file = wanted;
  if (features().umask && !S_ISLNK(file.mode)) {
    file.umask = caller.umask;
  } else {
    const FileResult<mode_t> mode = co_await mode_for_new_file(caller, directory, wanted.mode);
    if (!mode) {
      co_return mode.error();
    }
    file.mode = *mode;
  }
  const LogicalTime asked = context_.next_time();
  const auto made = co_await settled::make(context_, caller, directory, name, file);
  if (!made) {
    directory.cache.changed();
    co_return noted(directory, made.error());
  }
  directory.cache.changed(made->directory);
  if (((made->attributes.mode ^ file.mode) & S_IFMT) != 0) {
    // The kernel would refuse it too, and never release what it had been given.
    directory.dentries().forget(name);
    if (made->opened != 0) {
      context_.background.spawn(close_refused({caller.credentials, made->opened}, made->handle));
    }
    co_return FileError{EIO};
  }
  note_owner(caller, made->attributes);
  InodePtr inode = inodes_.intern(made->handle, made->attributes, asked);
  if (const KnownAcls* acls = directory.cache.acls();
      acls != nullptr && acls->passes_on_nothing()) {
    inode->cache.cache_acls(KnownAcls::none());
  }
  remember(directory, name, inode.get());
  co_return Made{std::move(inode), made->opened};
}

AsyncResult<void> FileSystem::link(const Caller& caller, Inode& file, Inode& directory,
                                   std::string_view name) {
  const FileResult<void> stable = co_await file.make_mapped_stable(
      caller.interruption, context_.pages, PageCache::InodeLock::held);
  if (!stable) {
    co_return stable;
  }
  const LogicalTime asked = context_.next_time();
  const auto linked = co_await settled::link(context_, caller, file.handle, directory.handle, name);
  if (!linked) {
    file.cache.changed();
    directory.cache.changed();
    co_return noted(file, linked.error());
  }
  directory.cache.changed(linked->second);
  file.cache.observe(linked->first, asked);
  file.cache.changed();
  remember(directory, name, &file);
  co_return {};
}

AsyncResult<void> FileSystem::remove_name(const Caller& caller, Inode& directory,
                                          std::string_view name, bool is_directory) {
  const auto removed =
      co_await settled::remove(context_, caller, directory.handle, name, is_directory);
  directory.dentries().forget(name);
  if (!removed) {
    directory.cache.changed();
    co_return noted(directory, removed.error());
  }
  directory.cache.changed(*removed);
  co_return {};
}

AsyncResult<void> FileSystem::move_name(const Caller& caller, Inode& file, Inode& from_directory,
                                        std::string_view from_name, Inode& to_directory,
                                        std::string_view to_name) {
  const Generation generation = from_directory.cache.generation();
  const auto moved =
      co_await settled::rename(context_, caller, file.cache.get().file_id, from_directory.handle,
                               from_name, to_directory.handle, to_name);
  const BothChanged after = moved ? *moved : BothChanged{};
  from_directory.dentries().forget(from_name);
  to_directory.dentries().forget(to_name);
  from_directory.cache.changed(after.first);
  to_directory.cache.changed(after.second);
  file.cache.changed();
  if (!moved) {
    co_return noted(from_directory, moved.error());
  }
  // The kernel moves its own entry, with the time that it had left.
  file.remove_kernel_dentry(from_directory, from_name);
  if (!to_name.starts_with(kHiddenPrefix)) {
    note_shared_name(file, to_directory, to_name, file.cache.generation());
  }
  // Otherwise another client may have given the name to another file first.
  if (from_directory.cache.generation() == generation) {
    remember(to_directory, to_name, &file);
  }
  co_return {};
}

/// The form that the kernel's client uses, which backup and clean-up scripts know.
std::string FileSystem::new_hidden_name(const Inode& file) {
  return fmt::format("{}{:016x}{:08x}", kHiddenPrefix, file.cache.get().file_id,
                     next_hidden_name_++);
}

AsyncResult<void> FileSystem::unlink(const Caller& caller, Inode& directory,
                                     std::string_view name) {
  const auto found = co_await resolve(caller, directory, name);
  if (!found) {
    co_return found.error();
  }
  Inode& file = **found;
  if (is_hidden_as(file, directory, name)) {
    co_return FileError{EBUSY};
  }
  if (!needs_hiding(file)) {
    const FileResult<void> removed =
        co_await remove_unhidden(caller, file, remove_name(caller, directory, name, false));
    if (removed) {
      file.remove_kernel_dentry(directory, name);
    }
    co_return removed;
  }

  ++file.opens;  // The last close may come while the file is being hidden.
  std::string hidden_name = new_hidden_name(file);
  const FileResult<void> moved =
      co_await move_name(caller, file, directory, name, directory, hidden_name);
  if (moved || moved.error().number == EINTR) {
    hide(file, directory, std::move(hidden_name), caller);
  }
  drop_open(file);
  co_return moved;
}

AsyncResult<void> FileSystem::remove_directory(const Caller& caller, Inode& directory,
                                               std::string_view name) {
  const auto found = co_await resolve(caller, directory, name);
  if (!found) {
    co_return found.error();
  }
  co_return co_await remove_unhidden(caller, **found, remove_name(caller, directory, name, true));
}

/// Runs `removal`, which takes a name from a file that nobody here has open. An open that comes
/// meanwhile waits, or it could succeed and then find the file gone.
AsyncResult<void> FileSystem::remove_unhidden(const Caller& caller, Inode& file,
                                              AsyncResult<void> removal) {
  ++file.removals;
  // Data that is still on its way would find the file gone. close(2) returns before a hidden name
  // is gone, and that would keep a directory from being empty.
  FileResult<void> outcome = co_await file.make_stable(caller.interruption);
  if (outcome) {
    outcome = co_await await_zero(caller, file.silly_removals);
  }
  if (outcome) {
    outcome = co_await removal;
    file.unlinked = outcome && (file.is_directory() || file.cache.get().links <= 1);
    file.cache.changed();
  }
  --file.removals;
  names_settled_.notify_all();
  co_return outcome;
}

AsyncResult<void> FileSystem::rename(const Caller& caller, Inode& from_directory,
                                     std::string_view from_name, Inode& to_directory,
                                     std::string_view to_name) {
  const auto source = co_await resolve(caller, from_directory, from_name);
  if (!source) {
    co_return source.error();
  }
  // Whoever finds the file by its new name must find its data.
  const FileResult<void> stable = co_await (*source)->make_mapped_stable(
      caller.interruption, context_.pages, PageCache::InodeLock::held);
  if (!stable) {
    co_return stable;
  }
  const auto found = co_await resolve(caller, to_directory, to_name);
  if (!found && found.error().number != ENOENT) {
    co_return found.error();
  }
  const InodePtr target = found && *found != *source ? *found : nullptr;
  if (is_hidden_as(**source, from_directory, from_name) ||
      (target && is_hidden_as(*target, to_directory, to_name))) {
    co_return FileError{EBUSY};
  }

  if (target && needs_hiding(*target)) {
    const auto job = std::make_shared<Replacement>(Replacement{
        Caller{caller.credentials}, *source, from_directory.shared_from_this(),
        std::string(from_name), target, to_directory.shared_from_this(), std::string(to_name)});
    co_return co_await replace_open_file(caller.interruption, job);
  }
  AsyncResult<void> move =
      move_name(caller, **source, from_directory, from_name, to_directory, to_name);
  if (!target) {
    co_return co_await move;
  }
  co_return co_await remove_unhidden(caller, *target, std::move(move));
}

/// It takes several calls, and to stop between them could cost the target its only name. So they
/// run in the background, and an interruption ends only the wait for them.
AsyncResult<void> FileSystem::replace_open_file(Interruption* interruption,
                                                std::shared_ptr<Replacement> job) {
  context_.background.spawn(carry_out(job));
  while (!job->outcome) {
    if (interrupted(interruption)) {
      co_return FileError{EINTR};
    }
    co_await names_settled_.wait(interruption);
  }
  co_return *job->outcome;
}

Async<void> FileSystem::carry_out(std::shared_ptr<Replacement> job) {
  ++job->target->opens;  // The last close may come while the file is being hidden.
  ++job->from_directory->replacements;
  ++job->to_directory->replacements;
  const FileResult<void> outcome = co_await hide_and_replace(*job);
  job->outcome.emplace(outcome);
  --job->from_directory->replacements;
  --job->to_directory->replacements;
  drop_open(*job->target);
  names_settled_.notify_all();
}

/// The hidden name is a second link where the server allows that, so that other clients never find
/// the target's name missing.
AsyncResult<void> FileSystem::hide_and_replace(const Replacement& job) {
  Inode& target = *job.target;
  Inode& directory = *job.to_directory;
  const std::string hidden_name = new_hidden_name(target);
  FileResult<void> linked = FileError{EPERM};
  if (could_remove_a_link(job.caller.credentials, directory, target)) {
    linked = co_await link(job.caller, target, directory, hidden_name);
  }
  if (!linked) {
    if (may_yet_run(context_.settings, linked.error())) {
      co_return linked;
    }
    const FileResult<void> moved =
        co_await move_name(job.caller, target, directory, job.to_name, directory, hidden_name);
    if (!moved) {
      co_return moved;
    }
  }
  const FileResult<void> replaced = co_await move_name(job.caller, *job.source, *job.from_directory,
                                                       job.from_name, directory, job.to_name);
  target.cache.changed();
  if (replaced || (linked && may_yet_run(context_.settings, replaced.error()))) {
    hide(target, directory, hidden_name, job.caller);
  } else if (linked) {
    (void)co_await remove_name(job.caller, directory, hidden_name, false);
  } else {
    co_await restore_target(job, hidden_name, replaced.error());
  }
  co_return replaced;
}

/// Never over the source, should that have arrived after all. Failing that, the hidden name stays,
/// since it may be the file's only one.
Async<void> FileSystem::restore_target(const Replacement& job, const std::string& hidden_name,
                                       FileError cause) {
  Inode& directory = *job.to_directory;
  FileResult<void> restored = cause;
  if (!may_yet_run(context_.settings, cause)) {
    const auto occupant = co_await ask_lookup(job.caller, directory, job.to_name);
    if (!occupant && occupant.error().number == ENOENT) {
      restored = co_await move_name(job.caller, *job.target, directory, hidden_name, directory,
                                    job.to_name);
    }
  }
  if (!restored) {
    context_.log({.level = LogLevel::warn,
                  .event = "in_doubt",
                  .message = fmt::format("a rename over '{}' failed halfway; the file that had "
                                         "that name is now '{}'",
                                         printable(job.to_name), hidden_name),
                  .fields = {{"operation", "rename"}, {"name", job.to_name}}});
  }
}

/// For one of the counts of changes to names that are under way.
AsyncResult<void> FileSystem::await_zero(const Caller& caller, const std::size_t& count) {
  while (count > 0) {
    if (interrupted(caller.interruption)) {
      co_return FileError{EINTR};
    }
    co_await names_settled_.wait(caller.interruption);
  }
  co_return {};
}

void FileSystem::drop_open(Inode& inode) {
  if (--inode.opens == 0 && inode.silly_name) {
    context_.background.spawn(remove_hidden(inode.shared_from_this(), std::move(inode.silly_name)));
  }
}

Async<void> FileSystem::remove_hidden(InodePtr inode, std::unique_ptr<SillyName> silly_name) {
  Inode& directory = *silly_name->directory;
  const Caller caller{silly_name->remover};
  ++directory.silly_removals;
  (void)co_await remove_unhidden(caller, *inode,
                                 remove_name(caller, directory, silly_name->name, false));
  --directory.silly_removals;
  names_settled_.notify_all();
}

}  // namespace rpcrdma::client
