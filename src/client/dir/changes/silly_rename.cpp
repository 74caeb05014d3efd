#include "client/dir/changes/silly_rename.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <utility>

#include "support/printable.hpp"

namespace rpcrdma::client {
namespace {

std::uint64_t request_of(const std::shared_ptr<Receipt>& receipt) {
  return receipt ? receipt->request() : 0;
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
  const Intent intent{std::string(name), false, request_of(caller.receipt)};
  std::unique_ptr<SillyName> silly_name = propose(caller, file, directory, intent);
  const FileResult<void> moved =
      co_await editor_.move_name(caller, file, directory, name, directory, silly_name->name);
  if (moved || moved.error().number == EINTR) {
    adopt(file, std::move(silly_name));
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

std::unique_ptr<SillyName> SillyRenamer::propose(const Caller& caller, const Inode& file,
                                                 Inode& directory, const Intent& intent) {
  auto silly_name = std::make_unique<SillyName>(
      SillyName{directory.shared_from_this(), new_silly_name(file), caller.credentials});
  save(file, *silly_name, intent);
  return silly_name;
}

void SillyRenamer::save(const Inode& file, SillyName& silly_name,
                        const std::optional<Intent>& intent) {
  context_.journal().save(silly_name.saved, RecordKind::silly_name, file.nodeid,
                          silly_name.directory->nodeid, silly_name.name, silly_name.remover,
                          intent);
}

void SillyRenamer::adopt(Inode& file, std::unique_ptr<SillyName> silly_name) {
  save(file, *silly_name, std::nullopt);
  file.silly_name = std::move(silly_name);
}

void SillyRenamer::inherit(const InodeTable& inodes) {
  for (Record& record : context_.journal().inherit(RecordKind::silly_name)) {
    NodeId nodeid = 0;
    NodeId directory = 0;
    auto silly_name = std::make_unique<SillyName>();
    std::optional<Intent> intent;
    record.read(nodeid, directory, silly_name->name, silly_name->remover, intent);
    silly_name->directory = inodes.inherited(directory);
    silly_name->saved = std::move(record);
    const InodePtr file = inodes.inherited(nodeid);
    if (!file || !silly_name->directory) {
      continue;
    }
    ++file->opens;
    if (intent) {
      context_.background.spawn(recover(file, std::move(silly_name), *intent,
                                        context_.journal().inherit_receipt(intent->request)));
    } else {
      file->silly_name = std::move(silly_name);
      drop_open(*file);
    }
  }
}

/// A replacement that stopped before its last step is undone, and its request starts afresh.
Async<void> SillyRenamer::recover(InodePtr file, std::unique_ptr<SillyName> silly_name,
                                  Intent intent, std::shared_ptr<Receipt> receipt) {
  const InodePtr directory = silly_name->directory;
  const Caller caller{silly_name->remover};
  ++recoveries_;
  ++directory->replacements;
  const auto kept = co_await lookups_.ask_server(caller, *directory, silly_name->name);
  bool has_it = static_cast<bool>(kept);
  if (kept && intent.is_replacement && receipt->outcome() != Receipt::Outcome::done) {
    const auto named = co_await lookups_.ask_server(caller, *directory, intent.former_name);
    if (named && (*named)->cache.get().file_id == file->cache.get().file_id) {
      has_it = false;
      (void)co_await editor_.remove_name(caller, *directory, silly_name->name, false);
    } else if (!named && named.error().number == ENOENT) {
      has_it = false;
      (void)co_await editor_.move_name(caller, *file, *directory, silly_name->name, *directory,
                                       intent.former_name);
    }
  }
  if (has_it) {
    adopt(*file, std::move(silly_name));
  }
  --directory->replacements;
  --recoveries_;
  drop_open(*file);
  name_changes_.notify_all();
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
  const Intent intent{job.to_name, true, request_of(job.receipt)};
  std::unique_ptr<SillyName> proposed = propose(job.caller, target, directory, intent);
  const std::string silly_name = proposed->name;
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
  Caller renamer = job.caller;
  renamer.receipt = job.receipt;
  const FileResult<void> replaced = co_await editor_.move_name(
      renamer, *job.source, *job.from_directory, job.from_name, directory, job.to_name);
  target.cache.changed();
  if (replaced || (linked && may_yet_run(context_.settings, replaced.error()))) {
    adopt(target, std::move(proposed));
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
