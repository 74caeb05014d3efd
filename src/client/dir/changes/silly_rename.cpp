#include "client/dir/changes/silly_rename.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <utility>

#include "support/printable.hpp"

namespace rpcrdma::client {
namespace {

void set_silly_name(Inode& file, Inode& directory, std::string name, const Caller& caller) {
  file.silly_name = std::make_unique<SillyName>(
      SillyName{directory.shared_from_this(), std::move(name), caller.credentials});
}

/// In a sticky directory, a user could make a second link to another's file and never remove it.
bool could_remove_a_link(const Credentials& user, const Inode& directory, const Inode& file) {
  const Attributes& parent = directory.cache.get();
  return (parent.mode & S_ISVTX) == 0 || user.uid == parent.uid || user.uid == file.cache.get().uid;
}

/// Whether a failed call may still run at the server. Only a soft mount fails a call that got no
/// reply.
bool may_yet_run(const CacheSettings& settings, FileError failure) {
  return settings.soft_timeout && (failure.number == EIO || failure.number == ETIMEDOUT);
}

}  // namespace

AsyncResult<void> SillyRenamer::unlink_open(const Caller& caller, Inode& file, Inode& directory,
                                            std::string_view name) {
  ++file.opens;  // The last close may come during the silly rename.
  std::string silly_name = new_silly_name(file);
  const FileResult<void> moved =
      co_await editor_.move_name(caller, file, directory, name, directory, silly_name);
  if (moved || moved.error().number == EINTR) {
    set_silly_name(file, directory, std::move(silly_name), caller);
  }
  drop_open(file);
  co_return moved;
}

/// This takes several calls, and stopping between them could cost the target its only name. So the
/// calls run in the background, and an interruption ends only the wait for them: the rename is
/// finished or undone even if its caller is killed.
AsyncResult<void> SillyRenamer::replace_open_file(Interruption* interruption,
                                                  std::shared_ptr<Replacement> job) {
  context_.background.spawn(run_replacement(job));
  while (!job->outcome) {
    if (interrupted(interruption)) {
      co_return FileError{EINTR};
    }
    co_await name_changes_.wait(interruption);
  }
  co_return *job->outcome;
}

void SillyRenamer::drop_open(Inode& inode) {
  if (--inode.opens == 0 && inode.silly_name) {
    context_.background.spawn(
        remove_silly_name(inode.shared_from_this(), std::move(inode.silly_name)));
  }
}

/// The same form as Linux's NFS client uses, which backup and clean-up scripts know.
std::string SillyRenamer::new_silly_name(const Inode& file) {
  return fmt::format("{}{:016x}{:08x}", kSillyPrefix, file.cache.get().file_id,
                     next_silly_number_++);
}

Async<void> SillyRenamer::run_replacement(std::shared_ptr<Replacement> job) {
  ++job->target->opens;  // The last close may come during the silly rename.
  ++job->from_directory->replacements;
  ++job->to_directory->replacements;
  const FileResult<void> outcome = co_await keep_and_replace(*job);
  job->outcome.emplace(outcome);
  --job->from_directory->replacements;
  --job->to_directory->replacements;
  drop_open(*job->target);
  name_changes_.notify_all();
}

/// Gives the target a silly name, and then renames the source over it. The silly name is a second
/// link if the server allows that, so that other clients never find the target's name missing.
AsyncResult<void> SillyRenamer::keep_and_replace(const Replacement& job) {
  Inode& target = *job.target;
  Inode& directory = *job.to_directory;
  const std::string silly_name = new_silly_name(target);
  FileResult<void> linked = FileError{EPERM};
  if (could_remove_a_link(job.caller.credentials, directory, target)) {
    linked = co_await editor_.link(job.caller, target, directory, silly_name);
  }
  if (!linked) {
    if (may_yet_run(context_.settings, linked.error())) {
      co_return linked;
    }
    const FileResult<void> moved = co_await editor_.move_name(job.caller, target, directory,
                                                              job.to_name, directory, silly_name);
    if (!moved) {
      co_return moved;
    }
  }
  const FileResult<void> replaced = co_await editor_.move_name(
      job.caller, *job.source, *job.from_directory, job.from_name, directory, job.to_name);
  target.cache.changed();
  if (replaced || (linked && may_yet_run(context_.settings, replaced.error()))) {
    set_silly_name(target, directory, silly_name, job.caller);
  } else if (linked) {
    (void)co_await editor_.remove_name(job.caller, directory, silly_name, false);
  } else {
    co_await restore_target(job, silly_name, replaced.error());
  }
  co_return replaced;
}

/// Moves the target back from its silly name after a failed rename, unless the source has taken its
/// place after all. If the target cannot go back, its silly name stays, since that may be its only
/// name.
Async<void> SillyRenamer::restore_target(const Replacement& job, const std::string& silly_name,
                                         FileError cause) {
  Inode& directory = *job.to_directory;
  FileResult<void> restored = cause;
  if (!may_yet_run(context_.settings, cause)) {
    const auto existing = co_await lookups_.ask_server(job.caller, directory, job.to_name);
    if (!existing && existing.error().number == ENOENT) {
      restored = co_await editor_.move_name(job.caller, *job.target, directory, silly_name,
                                            directory, job.to_name);
    }
  }
  if (!restored) {
    context_.log({.level = LogLevel::warn,
                  .event = "in_doubt",
                  .message = fmt::format("a rename over '{}' failed halfway; the file that had "
                                         "that name is now '{}'",
                                         printable(job.to_name), silly_name),
                  .fields = {{"operation", "rename"}, {"name", job.to_name}}});
  }
}

Async<void> SillyRenamer::remove_silly_name(InodePtr inode, std::unique_ptr<SillyName> silly_name) {
  Inode& directory = *silly_name->directory;
  const Caller caller{silly_name->remover};
  ++directory.silly_removals;
  (void)co_await editor_.run_removal(
      caller, *inode, editor_.remove_name(caller, directory, silly_name->name, false));
  --directory.silly_removals;
  name_changes_.notify_all();
}

bool needs_silly_rename(const Inode& file) { return file.opens > 0 && !file.silly_name; }

bool is_silly_name_of(const Inode& file, const Inode& directory, std::string_view name) {
  return file.silly_name && file.silly_name->directory.get() == &directory &&
         file.silly_name->name == name;
}

}  // namespace rpcrdma::client
