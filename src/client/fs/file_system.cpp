// Attributes, access, and the file system's beginning and end.

#include "client/fs/file_system.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <random>

namespace rpcrdma::client {
namespace {

constexpr Duration kShutdownPoll = std::chrono::milliseconds(10);
constexpr Duration kFirstDrainingNotice = std::chrono::seconds(1);
constexpr Duration kDrainingNoticePeriod = std::chrono::minutes(1);

/// For work that risks no data, such as removing a hidden name.
constexpr Duration kTidyingPatience = std::chrono::seconds(15);

}  // namespace

FileSystem::FileSystem(Scheduler& scheduler, Protocol& protocol, const LookupResult& root,
                       const CacheSettings& settings, std::shared_ptr<Logger> logger,
                       WallClock wall_clock)
    : context_{scheduler, protocol, settings, std::move(logger), std::move(wall_clock)},
      budget_(scheduler, settings.write_behind_size),
      inodes_(context_),
      root_(inodes_.intern(root.handle, root.attributes, context_.next_time())),
      names_settled_(scheduler),
      next_hidden_name_(std::random_device()()) {
  protocol.on_lost_locks(
      [this](const FileHandle& file, std::string_view cause) { note_lost_locks(file, cause); });
}

/// One mount has one device number, so the ids of each further file system are moved apart. An odd
/// multiplier loses none of the difference, and spreads it to the bits that ids seldom use.
std::uint64_t FileSystem::inode_number(std::uint64_t file_id, std::uint64_t file_system) const {
  constexpr std::uint64_t kSpread = 0x9e37'79b9'7f4a'7c15;
  return file_id ^ ((file_system ^ root_->cache.get().file_system) * kSpread);
}

WriteBehind& FileSystem::writes_of(Inode& inode) {
  if (!inode.writes) {
    inode.writes = std::make_unique<WriteBehind>(context_, budget_, inode);
  }
  return *inode.writes;
}

FileLocks& FileSystem::locks_of(Inode& inode) {
  if (!inode.locks) {
    inode.locks =
        std::make_unique<FileLocks>(context_, inode, [this, &inode](const Caller& caller) {
          return refresh_size(caller, inode, Source::server);
        });
  }
  return *inode.locks;
}

/// The kernel's refusals never reach us, so this is the first sign that there will be some.
void FileSystem::note_owner(const Caller& maker, const Attributes& made) {
  const uid_t user = maker.credentials.uid;
  if (kernel_checks_access() && user != 0 && made.uid != user &&
      !std::exchange(has_seen_mapped_ids_, true)) {
    context_.log(
        {.level = LogLevel::warn,
         .event = "ids_mapped",
         .message = fmt::format(
             "the server gave user {}'s new file to user {}, so this kernel may refuse what "
             "the server would allow; mount again with nodefault_permissions",
             user, made.uid)});
  }
}

void FileSystem::note_lost_locks(const FileHandle& file, std::string_view cause) {
  if (const InodePtr inode = inodes_.find(file); inode && inode->locks) {
    inode->locks->lose(cause);
  }
}

/// The kernel answers ESTALE by walking the whole path again, once. Any name on it may be the one
/// that has changed, so each must then reach the server.
FileError FileSystem::noted(Inode& inode, FileError failure) {
  export_monitor_.note(failure);
  if (failure.number == ESTALE) {
    inode.cache.changed();
    inode.drop_own_dentry();
    last_stale_ = context_.scheduler.now();
  }
  return failure;
}

AsyncResult<void> FileSystem::fetch_attributes(const Caller& caller, Inode& inode) {
  const LogicalTime asked = context_.next_time();
  const auto attributes = co_await context_.protocol.get_attributes(caller, inode.handle);
  // FUSE tells of no open of a FIFO, a socket or an O_PATH, so those get no hidden name.
  if (!attributes && attributes.error().number == ESTALE && inode.unlinked) {
    inode.cache.keep_without_links();
    co_return {};
  }
  if (!attributes) {
    co_return noted(inode, attributes.error());
  }
  if (inode.cache.is_other_file(*attributes)) {
    co_return noted(inode, FileError{ESTALE});
  }
  inode.cache.observe(*attributes, asked);
  co_return {};
}

/// A reply settles nothing if it cannot be ordered against one that overtook it.
AsyncResult<void> FileSystem::confirm_attributes(const Caller& caller, Inode& inode,
                                                 LogicalTime since) {
  constexpr int kMaxFetches = 8;
  FileResult<void> outcome;
  for (int fetches = 0; outcome && fetches < kMaxFetches && !inode.cache.confirmed_since(since);
       ++fetches) {
    outcome = co_await fetch_attributes(caller, inode);
  }
  co_return outcome;
}

AsyncResult<void> FileSystem::refresh(const Caller& caller, Inode& inode, Source source) {
  const LogicalTime began = context_.next_time();
  if (inode.writes) {
    const FileResult<void> sent =
        co_await inode.writes->flush(caller.interruption, Stability::unstable);
    if (!sent) {
      co_return sent;
    }
  }
  co_return co_await refresh_size(caller, inode,
                                  inode.cache.confirmed_since(began) ? Source::cache : source);
}

AsyncResult<void> FileSystem::refresh_size(const Caller& caller, Inode& inode, Source source) {
  if (source == Source::cache && inode.cache.fresh()) {
    co_return {};
  }
  co_return co_await confirm_attributes(caller, inode, context_.next_time());
}

Duration FileSystem::attributes_valid_for(const Inode& inode) {
  const bool settled = !inode.writes || inode.writes->reached(Stability::unstable);
  return settled ? inode.cache.valid_for() : Duration::zero();
}

AsyncResult<void> FileSystem::set_attributes(const Caller& caller, Inode& inode,
                                             const AttributeChanges& changes) {
  if (changes.size.value_or(0) > limits().file_size) {
    co_return FileError{EFBIG};
  }
  if (changes.size && inode.locks && inode.locks->has_lost_holder()) {
    co_return FileError{EIO};
  }
  // A page that was written back later would move the time, or find its writer's right gone. During
  // a truncation the kernel writes none back.
  if (!changes.size) {
    const FileResult<void> stable = co_await inode.make_mapped_stable(
        caller.interruption, context_.pages, PageCache::InodeLock::held);
    if (!stable) {
      co_return stable;
    }
  }
  const WriteBehind::Change call = [&](Fence fence) {
    return context_.protocol.set_attributes(caller, inode.handle, changes, std::move(fence));
  };
  FileResult<void> outcome = co_await writes_of(inode).change(caller.interruption, call);
  if (!outcome) {
    co_return noted(inode, outcome.error());
  }
  if (!inode.cache.fresh()) {
    outcome = co_await fetch_attributes(caller, inode);
  }
  co_await outwait_shared_names(caller, inode);
  co_return outcome;
}

/// Also brings the attributes up to date.
AsyncResult<void> FileSystem::ask_access(const Caller& caller, Inode& inode, Rights wanted) {
  const LogicalTime asked = context_.next_time();
  const auto granted =
      co_await context_.protocol.access(caller, inode.handle, inode.is_directory());
  if (!granted) {
    co_return noted(inode, granted.error());
  }
  inode.cache.observe(granted->attributes, asked);
  inode.cache.cache_access(caller.credentials, granted->rights, asked);
  if ((granted->rights & wanted) != wanted) {
    co_return FileError{EACCES};
  }
  if (!granted->attributes) {
    co_return co_await fetch_attributes(caller, inode);
  }
  co_return {};
}

AsyncResult<void> FileSystem::check_access(const Caller& caller, Inode& inode, Rights wanted) {
  // A refusal is never taken from the cache, so a right that was just given works at once.
  if ((inode.cache.rights(caller.credentials).value_or(0) & wanted) == wanted) {
    co_return {};
  }
  co_return co_await ask_access(caller, inode, wanted);
}

AsyncResult<std::string> FileSystem::read_link(const Caller& caller, Inode& link) {
  auto target = co_await context_.protocol.read_link(caller, link.handle);
  if (!target) {
    co_return noted(link, target.error());
  }
  if (target->find('\0') != std::string::npos) {
    co_return FileError{EIO};
  }
  co_return target;
}

AsyncResult<Space> FileSystem::space(const Caller& caller, Inode& inode) {
  const FileResult<Space> space = co_await context_.protocol.space(caller, inode.handle);
  co_return space ? space : noted(inode, space.error());
}

std::size_t FileSystem::unwritten_bytes() const {
  std::size_t unwritten = 0;
  for (const WriteBehind* holder : budget_.holders) {
    unwritten += holder->bytes();
  }
  return unwritten;
}

AsyncResult<void> FileSystem::sync_all(Interruption* interruption) {
  const std::uint64_t lost_before = budget_.lost;
  std::vector<InodePtr> unwritten;
  unwritten.reserve(budget_.holders.size());
  for (const WriteBehind* holder : budget_.holders) {
    unwritten.push_back(holder->inode().shared_from_this());
  }
  for (const InodePtr& inode : unwritten) {
    const FileResult<void> stable = co_await inode->make_stable(interruption);
    if (!stable) {
      co_return stable;
    }
  }
  co_return budget_.lost == lost_before ? FileResult<void>() : FileError{EIO};
}

void FileSystem::set_short_of_memory(bool is_short) {
  budget_.limit = is_short ? 1 : context_.settings.write_behind_size;
  budget_.freed.notify_all();
  if (is_short) {
    context_.log({.level = LogLevel::warn,
                  .event = "memory_short",
                  .message = "an allocation failed, so each write now waits for the server; raise "
                             "this process's memory limit"});
  }
}

void FileSystem::log_unwritten(LogLevel level, const char* event, std::string_view fate) const {
  const std::size_t bytes = unwritten_bytes();
  const std::size_t files = budget_.holders.size();
  context_.log({.level = level,
                .event = event,
                .message = fmt::format("the mount ended with {} bytes in {} file(s) that the "
                                       "server {}",
                                       bytes, files, fate),
                .fields = {{"bytes", static_cast<std::int64_t>(bytes)},
                           {"files", static_cast<std::int64_t>(files)}}});
}

void FileSystem::limit_patience(Duration patience) {
  if (!patience_ || patience < patience_->length) {
    patience_ = Patience{patience, context_.scheduler.now()};
  }
}

bool FileSystem::has_run_out(const Patience& patience) const {
  return context_.scheduler.now() - std::max(patience.since, last_heard()) >= patience.length;
}

Async<std::size_t> FileSystem::shut_down() {
  const std::uint64_t lost_before = budget_.lost;
  Condition never(context_.scheduler);
  export_monitor_.stop();
  const Patience for_tidying{kTidyingPatience, context_.scheduler.now()};
  const auto worth_waiting = [&] {
    return !(patience_ && has_run_out(*patience_)) &&
           (!budget_.holders.empty() ||
            (!context_.background.empty() && !has_run_out(for_tidying)));
  };
  TimePoint next_notice = context_.scheduler.now() + kFirstDrainingNotice;
  while (worth_waiting()) {
    if (!budget_.holders.empty() && context_.scheduler.now() >= next_notice) {
      next_notice = context_.scheduler.now() + kDrainingNoticePeriod;
      log_unwritten(LogLevel::warn, "draining",
                    fmt::format("has yet to confirm; process {} is still sending them, so do not "
                                "reboot",
                                ::getpid()));
    }
    co_await never.wait(nullptr, kShutdownPoll);
  }

  const std::size_t failed = budget_.lost - lost_before;
  const std::size_t unwritten = unwritten_bytes();
  if (unwritten > 0) {
    log_unwritten(LogLevel::error, "unwritten_data", "never confirmed; write them again");
  }

  co_await context_.protocol.destroy_server_state();
  context_.protocol.shut_down();
  do {
    co_await never.wait(nullptr, kShutdownPoll);
  } while (!context_.background.empty() || !budget_.holders.empty());
  co_return failed + unwritten;
}

}  // namespace rpcrdma::client
