#include "client/fuse/ops/open_retries.hpp"

#include <algorithm>

namespace rpcrdma::mount {

void OpenRetries::expect(std::uint64_t request, pid_t thread, const client::Caller& caller,
                         const client::Inode& stale, client::Rights wanted) {
  const bool watched = opens(kernel_.system_call_of(thread));
  expected_.push_back(std::make_shared<ExpectedRetry>(
      ExpectedRetry{thread, caller.credentials, wanted, stale.nodeid, watched}));
  renew(*expected_.back());
  save(*expected_.back(), request);
  if (!timer_.armed()) {
    timer_.start(kLifetime, [this] { expire(); });
  }
}

void OpenRetries::save(ExpectedRetry& expected, std::uint64_t request) {
  journal_.save(expected.saved, client::RecordKind::open_retry, request,
                expected.file ? expected.file->saved.id() : 0, expected);
}

void OpenRetries::inherit(client::InheritedFiles& files,
                          const std::set<std::uint64_t>& unanswered) {
  for (client::Record& record : journal_.inherit(client::RecordKind::open_retry)) {
    std::uint64_t request = 0;
    std::uint64_t file = 0;
    const auto expected = std::make_shared<ExpectedRetry>();
    record.read(request, file, *expected);
    if (unanswered.contains(request)) {
      continue;
    }
    if (auto entry = files.extract(file)) {
      expected->file = std::move(entry.mapped());
    }
    expected->saved = std::move(record);
    renew(*expected);
    expected_.push_back(expected);
    timer_.start(kLifetime, [this] { expire(); });
  }
}

void OpenRetries::renew(ExpectedRetry& expected) const {
  expected.expires = scheduler_.now() + (expected.watched ? kWatchedLifetime : kLifetime);
}

bool OpenRetries::has_left_open(const ExpectedRetry& expected) const {
  const SystemCall call =
      expected.watched ? kernel_.system_call_of(expected.thread) : SystemCall::unknown;
  return call != SystemCall::unknown && !opens(call);
}

bool OpenRetries::expects(pid_t thread) const {
  return std::ranges::any_of(expected_, [&](const auto& one) { return one->thread == thread; });
}

/// All threads outside our PID namespace have the id 0, so several entries may match. The best is
/// one that has opened this inode, and the next best one that has opened nothing.
OpenRetries::List::iterator OpenRetries::find(pid_t thread, const Credentials& user,
                                              const client::Inode* opened) {
  auto best = expected_.end();
  int best_rank = 0;
  for (auto one = expected_.begin(); one != expected_.end(); ++one) {
    const ExpectedRetry& expected = **one;
    const int rank = !expected.file ? 2 : expected.file->inode.get() == opened ? 3 : 1;
    if (expected.thread == thread && expected.user == user && !expected.busy && rank > best_rank) {
      best = one;
      best_rank = rank;
    }
  }
  return best;
}

client::AsyncResult<client::InodePtr> OpenRetries::lookup(pid_t thread,
                                                          const client::Caller& caller,
                                                          client::Inode& directory,
                                                          std::string_view name) {
  const auto place = find(thread, caller.credentials, nullptr);
  const std::shared_ptr<ExpectedRetry> retry = place != expected_.end() ? *place : nullptr;
  // The kernel sends two LOOKUPs: one to revalidate its old dentry, and one to make a new dentry.
  const bool is_same = retry && retry->directory == directory.nodeid && retry->name == name;
  const bool is_over = retry && ((retry->missing && !is_same) || has_left_open(*retry));
  if (is_over) {
    erase(place);
  } else if (is_same && retry->file) {
    co_return retry->file->inode;
  }
  constexpr auto kServer = client::AnswerSource::server;
  if (!retry || is_over || retry->file) {
    co_return co_await lookups_.lookup(caller, directory, name, kServer);
  }
  retry->busy = true;
  auto found = co_await lookups_.lookup(caller, directory, name, kServer);
  if (found && S_ISREG((*found)->cache.get().mode)) {
    auto file = co_await opener_.open(caller, directory, name, retry->wanted);
    if (file) {
      found = (*file)->inode;
      retry->file = std::move(*file);
    } else if (file.error().number == ENOENT) {
      found = file.error();
    }
  }
  retry->busy = false;
  renew(*retry);
  retry->nodeid = found ? (*found)->nodeid : retry->nodeid;
  retry->directory = directory.nodeid;
  retry->name = name;
  retry->missing = !found;
  save(*retry, 0);
  if (!found && found.error().number != ENOENT) {
    erase(place);
  }
  co_return found;
}

std::optional<OpenRetries::Retry> OpenRetries::take(pid_t thread, const client::Caller& caller,
                                                    const client::Inode& inode,
                                                    client::Rights wanted) {
  const auto place = find(thread, caller.credentials, &inode);
  if (place == expected_.end()) {
    return std::nullopt;
  }
  ExpectedRetry& expected = **place;
  const bool fits = expected.file && expected.file->inode.get() == &inode;
  // A retry that ended without an OPEN, as at a FIFO, leaves its entry behind. So this OPEN is the
  // retry only if it matches.
  const bool is_retry =
      expected.wanted == wanted &&
      (fits || (!expected.file && !expected.missing && expected.nodeid == inode.nodeid));
  Retry retry{is_retry ? std::exchange(expected.file, nullptr) : nullptr,
              std::move(expected.saved)};
  erase(place);
  return is_retry ? std::optional(std::move(retry)) : std::nullopt;
}

void OpenRetries::erase(List::iterator expected) {
  if ((*expected)->file) {
    opener_.release(std::move((*expected)->file));
  }
  expected_.erase(expected);
}

void OpenRetries::expire() {
  for (auto next = expected_.begin(); next != expected_.end();) {
    if (const auto one = next++;
        !(*one)->busy && ((*one)->expires <= scheduler_.now() || has_left_open(**one))) {
      erase(one);
    }
  }
  if (!expected_.empty()) {
    timer_.start(kLifetime, [this] { expire(); });
  }
}

void OpenRetries::clear() {
  while (!expected_.empty()) {
    erase(expected_.begin());
  }
}

}  // namespace rpcrdma::mount
