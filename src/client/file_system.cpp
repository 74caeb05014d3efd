// Attributes, access, and the file system's beginning and end.

#include "client/file_system.hpp"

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

/// The kernel rounds a name's lifetime up to its own ticks.
constexpr Duration kTickAllowance = std::chrono::milliseconds(20);

bool everyone_may_search(const Node& directory) {
  constexpr mode_t kSearch = S_IXUSR | S_IXGRP | S_IXOTH;
  return (directory.cache.get().mode & kSearch) == kSearch;
}

}  // namespace

FileSystem::FileSystem(Scheduler& scheduler, Protocol& protocol, const Found& root,
                       const CacheSettings& settings, std::shared_ptr<Logger> logger)
    : context_{scheduler, protocol, settings, std::move(logger)},
      budget_(scheduler),
      nodes_(context_),
      root_(nodes_.intern(root.handle, root.attributes, context_.ticket())),
      names_settled_(scheduler),
      next_hidden_name_(std::random_device()()) {}

WriteBehind& FileSystem::writes_of(Node& node) {
  if (!node.writes) {
    node.writes = std::make_unique<WriteBehind>(context_, budget_, node);
  }
  return *node.writes;
}

/// The kernel answers ESTALE by looking the name up again, which must then reach the server.
Failure FileSystem::noted(Node& node, Failure failure) {
  if (failure.number == ESTALE) {
    node.cache.changed();
    node.forget_own_name();
  }
  return failure;
}

Pending<void> FileSystem::fetch_attributes(const Caller& caller, Node& node) {
  const Ticket asked = context_.ticket();
  const auto attributes = co_await context_.protocol.get_attributes(caller, node.handle);
  if (!attributes) {
    co_return noted(node, attributes.error());
  }
  node.cache.observe(*attributes, asked);
  co_return {};
}

Pending<void> FileSystem::refresh(const Caller& caller, Node& node) {
  Outcome<void> outcome;
  if (node.writes) {
    outcome = co_await node.writes->flush(caller.interruption, Stability::unstable);
  }
  if (outcome && !node.cache.fresh()) {
    outcome = co_await fetch_attributes(caller, node);
  }
  co_return outcome;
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
  Outcome<void> outcome = co_await writes_of(node).set_attributes(caller, changes);
  if (!outcome) {
    co_return noted(node, outcome.error());
  }
  if (!node.cache.fresh()) {
    outcome = co_await fetch_attributes(caller, node);
  }
  // Telling the kernel to drop names can deadlock, so let them lapse before this counts as done.
  const Duration shared_for = node.names_shared_until - context_.scheduler.now();
  if (shared_for > Duration::zero() && !everyone_may_search(node)) {
    Condition never(context_.scheduler);
    co_await never.wait(caller.interruption, shared_for);
  }
  co_return outcome;
}

Duration FileSystem::share_name(Node& directory) {
  if (!everyone_may_search(directory)) {
    return Duration::zero();
  }
  const Duration lifetime = std::min({kNameLifetime, name_lifetime(), directory.cache.valid_for()});
  directory.names_shared_until =
      std::max(directory.names_shared_until, context_.scheduler.now() + lifetime + kTickAllowance);
  return lifetime;
}

Duration FileSystem::name_lifetime() const {
  const Duration lifetime = context_.settings.directories.least;
  return context_.settings.close_to_open ? std::min(lifetime, kNameLifetime) : lifetime;
}

Pending<NodePtr> FileSystem::lookup(const Caller& caller, Node& directory, std::string_view name) {
  const Outcome<void> settled = co_await await_replacements(caller, directory);
  if (!settled) {
    co_return settled.error();
  }
  // Where the kernel may keep a name, it asks only when it wants the server's word, as for O_EXCL.
  const bool wants_server = everyone_may_search(directory) && context_.settings.close_to_open;
  if (!wants_server && directory.child(name, context_.scheduler.now())) {
    const Outcome<void> allowed = co_await check_access(caller, directory, kMayExecute);
    if (!allowed) {
      co_return allowed.error();
    }
    if (NodePtr node = directory.child(name, context_.scheduler.now());
        node && node->cache.fresh()) {
      co_return node;
    }
  }
  co_return co_await ask_lookup(caller, directory, name);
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
  return context_.protocol.space(caller, node.handle);
}

std::size_t FileSystem::unwritten_bytes() const {
  std::size_t unwritten = 0;
  for (const WriteBehind* holder : budget_.holders) {
    unwritten += holder->bytes();
  }
  return unwritten;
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
  Condition never(context_.scheduler);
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

  const std::size_t unwritten = unwritten_bytes();
  if (unwritten > 0) {
    log_unwritten(LogLevel::error, "unwritten_data", "never confirmed; write them again");
  }

  context_.protocol.shut_down();
  do {
    co_await never.wait(nullptr, kShutdownPoll);
  } while (!context_.background.empty() || !budget_.holders.empty());
  co_return unwritten;
}

}  // namespace rpcrdma::client
