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

FileSystem::FileSystem(Scheduler& scheduler, Protocol& protocol, const Found& root,
                       const CacheSettings& settings, std::shared_ptr<Logger> logger,
                       WallClock wall_clock)
    : context_{scheduler, protocol, settings, std::move(logger), std::move(wall_clock)},
      budget_(scheduler, settings.write_behind_size),
      nodes_(context_),
      root_(nodes_.intern(root.handle, root.attributes, context_.ticket())),
      names_settled_(scheduler),
      next_hidden_name_(std::random_device()()) {
  protocol.on_lost_locks(
      [this](const Handle& file, std::string_view cause) { note_lost_locks(file, cause); });
}

/// One mount has one device number, so the ids of each further file system are moved apart. An odd
/// multiplier loses none of the difference, and spreads it to the bits that ids seldom use.
std::uint64_t FileSystem::inode_number(std::uint64_t file_id, std::uint64_t file_system) const {
  constexpr std::uint64_t kSpread = 0x9e37'79b9'7f4a'7c15;
  return file_id ^ ((file_system ^ root_->cache.get().file_system) * kSpread);
}

WriteBehind& FileSystem::writes_of(Node& node) {
  if (!node.writes) {
    node.writes = std::make_unique<WriteBehind>(context_, budget_, node);
  }
  return *node.writes;
}

FileLocks& FileSystem::locks_of(Node& node) {
  if (!node.locks) {
    node.locks = std::make_unique<FileLocks>(context_, node, [this, &node](const Caller& caller) {
      return refresh_size(caller, node, Source::server);
    });
  }
  return *node.locks;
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

void FileSystem::note_lost_locks(const Handle& file, std::string_view cause) {
  if (const NodePtr node = nodes_.find(file); node && node->locks) {
    node->locks->lose(cause);
  }
}

/// The kernel answers ESTALE by walking the whole path again, once. Any name on it may be the one
/// that has changed, so each must then reach the server.
Failure FileSystem::noted(Node& node, Failure failure) {
  export_monitor_.note(failure);
  if (failure.number == ESTALE) {
    node.cache.changed();
    node.forget_own_name();
    last_stale_ = context_.scheduler.now();
  }
  return failure;
}

Pending<void> FileSystem::fetch_attributes(const Caller& caller, Node& node) {
  const Ticket asked = context_.ticket();
  const auto attributes = co_await context_.protocol.get_attributes(caller, node.handle);
  // FUSE tells of no open of a FIFO, a socket or an O_PATH, so those get no hidden name.
  if (!attributes && attributes.error().number == ESTALE && node.unlinked) {
    node.cache.keep_without_links();
    co_return {};
  }
  if (!attributes) {
    co_return noted(node, attributes.error());
  }
  if (node.cache.is_other_file(*attributes)) {
    co_return noted(node, Failure{ESTALE});
  }
  node.cache.observe(*attributes, asked);
  co_return {};
}

/// A reply settles nothing if it cannot be ordered against one that overtook it.
Pending<void> FileSystem::confirm_attributes(const Caller& caller, Node& node, Ticket since) {
  constexpr int kMostFetches = 8;
  Outcome<void> outcome;
  for (int fetches = 0; outcome && fetches < kMostFetches && !node.cache.confirmed_since(since);
       ++fetches) {
    outcome = co_await fetch_attributes(caller, node);
  }
  co_return outcome;
}

Pending<void> FileSystem::refresh(const Caller& caller, Node& node, Source source) {
  const Ticket began = context_.ticket();
  if (node.writes) {
    const Outcome<void> sent =
        co_await node.writes->flush(caller.interruption, Stability::unstable);
    if (!sent) {
      co_return sent;
    }
  }
  co_return co_await refresh_size(caller, node,
                                  node.cache.confirmed_since(began) ? Source::cache : source);
}

Pending<void> FileSystem::refresh_size(const Caller& caller, Node& node, Source source) {
  if (source == Source::cache && node.cache.fresh()) {
    co_return {};
  }
  co_return co_await confirm_attributes(caller, node, context_.ticket());
}

Duration FileSystem::attributes_valid_for(const Node& node) {
  const bool settled = !node.writes || node.writes->reached(Stability::unstable);
  return settled ? node.cache.valid_for() : Duration::zero();
}

Pending<void> FileSystem::set_attributes(const Caller& caller, Node& node,
                                         const AttributeChanges& changes) {
  if (changes.size.value_or(0) > limits().file_size) {
    co_return Failure{EFBIG};
  }
  if (changes.size && node.locks && node.locks->has_lost_holder()) {
    co_return Failure{EIO};
  }
  // A page that was written back later would move the time, or find its writer's right gone. During
  // a truncation the kernel writes none back.
  if (!changes.size) {
    const Outcome<void> stable = co_await node.make_mapped_stable(
        caller.interruption, context_.pages, PageCache::InodeLock::held);
    if (!stable) {
      co_return stable;
    }
  }
  const WriteBehind::Change call = [&](Fence fence) {
    return context_.protocol.set_attributes(caller, node.handle, changes, std::move(fence));
  };
  Outcome<void> outcome = co_await writes_of(node).change(caller.interruption, call);
  if (!outcome) {
    co_return noted(node, outcome.error());
  }
  if (!node.cache.fresh()) {
    outcome = co_await fetch_attributes(caller, node);
  }
  co_await outwait_shared_names(caller, node);
  co_return outcome;
}

/// Also brings the attributes up to date.
Pending<void> FileSystem::ask_access(const Caller& caller, Node& node, Rights wanted) {
  const Ticket asked = context_.ticket();
  const auto granted = co_await context_.protocol.access(caller, node.handle, node.is_directory());
  if (!granted) {
    co_return noted(node, granted.error());
  }
  node.cache.observe(granted->attributes, asked);
  node.cache.grant(caller.credentials, granted->rights, asked);
  if ((granted->rights & wanted) != wanted) {
    co_return Failure{EACCES};
  }
  if (!granted->attributes) {
    co_return co_await fetch_attributes(caller, node);
  }
  co_return {};
}

Pending<void> FileSystem::check_access(const Caller& caller, Node& node, Rights wanted) {
  // A refusal is never taken from the cache, so a right that was just given works at once.
  if ((node.cache.rights(caller.credentials).value_or(0) & wanted) == wanted) {
    co_return {};
  }
  co_return co_await ask_access(caller, node, wanted);
}

Pending<std::string> FileSystem::read_link(const Caller& caller, Node& link) {
  auto target = co_await context_.protocol.read_link(caller, link.handle);
  if (!target) {
    co_return noted(link, target.error());
  }
  if (target->find('\0') != std::string::npos) {
    co_return Failure{EIO};
  }
  co_return target;
}

Pending<Space> FileSystem::space(const Caller& caller, Node& node) {
  const Outcome<Space> space = co_await context_.protocol.space(caller, node.handle);
  co_return space ? space : noted(node, space.error());
}

std::size_t FileSystem::unwritten_bytes() const {
  std::size_t unwritten = 0;
  for (const WriteBehind* holder : budget_.holders) {
    unwritten += holder->bytes();
  }
  return unwritten;
}

Pending<void> FileSystem::sync_all(Interruption* interruption) {
  const std::uint64_t lost_before = budget_.lost;
  std::vector<NodePtr> unwritten;
  unwritten.reserve(budget_.holders.size());
  for (const WriteBehind* holder : budget_.holders) {
    unwritten.push_back(holder->node().shared_from_this());
  }
  for (const NodePtr& node : unwritten) {
    const Outcome<void> stable = co_await node->make_stable(interruption);
    if (!stable) {
      co_return stable;
    }
  }
  co_return budget_.lost == lost_before ? Outcome<void>() : Failure{EIO};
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

  co_await context_.protocol.say_goodbye();
  context_.protocol.shut_down();
  do {
    co_await never.wait(nullptr, kShutdownPoll);
  } while (!context_.background.empty() || !budget_.holders.empty());
  co_return failed + unwritten;
}

}  // namespace rpcrdma::client
