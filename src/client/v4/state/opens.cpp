#include "client/v4/state/opens.hpp"

#include <algorithm>

namespace rpcrdma::client::v4 {
namespace {

/// How long a CLOSE waits for others to share its call.
constexpr Duration kLinger = std::chrono::milliseconds(5);
constexpr std::size_t kMaxFilesInACall = 16;
constexpr std::size_t kReclaimCallsAtOnce = 8;

/// With a delegation whose entry names a long principal.
constexpr std::size_t kOpenResultsSize = 384;

}  // namespace

struct Opens::Reclaims {
  Reclaims(Scheduler& scheduler, CallOptions wanted)
      : options(std::move(wanted)), caller_ended(scheduler) {}

  CallOptions options;
  std::deque<OpenPtr> left;
  std::size_t callers = 0;
  Condition caller_ended;
};

Opens::Opens(Session& session)
    : session_(session), linger_(session.scheduler()), closed_(session.scheduler()) {}

OpenPtr Opens::prepare(const Caller& caller, Rights rights) {
  const bool writes = (rights & kMayWrite) != 0;
  const bool reads = !writes || (rights & kMayRead) != 0;
  return std::make_shared<HeldOpen>(
      HeldOpen{.number = ++last_number_,
               .opener = caller.credentials,
               .access = (reads ? wire::kShareRead : 0) | (writes ? wire::kShareWrite : 0)});
}

wire::Open::Arguments Opens::arguments_for(const HeldOpen& open) {
  return {.share_access = open.access | wire::kWantNoDeleg,
          .owner = {.name = std::to_string(open.number)},
          .claim = wire::OpenClaimType::fh};
}

Compound& Opens::add_open(Compound& compound, const wire::Open::Arguments& arguments) {
  return compound.add<wire::Open>(arguments, kOpenResultsSize);
}

Fence Opens::undo_if_unaccounted(const OpenPtr& open, const FileHandle& place,
                                 std::string_view name) {
  save(*open, place, name);
  return {open.get(), [this, open, place, name = std::string(name)](void*) {
            if (!open->accounted_for) {
              session_.in_background([this, open, place, name](const Caller& task) {
                return undo(task, open, place, name);
              });
            }
          }};
}

/// An OPEN by the same owner gives the same stateid whether or not the first one ran, so this opens
/// the file again and closes it.
Async<void> Opens::undo(const Caller& task, OpenPtr open, FileHandle place, std::string name) {
  co_await session_.pause(task.interruption, Duration::zero());
  wire::Open::Arguments arguments = arguments_for(*open);
  arguments.claim = name.empty() ? wire::OpenClaimType::fh : wire::OpenClaimType::null;
  arguments.name = std::move(name);
  Compound compound(wire::Opcode::close, CacheThis::yes);
  add_open(compound.putfh(place), arguments).add<wire::Close>({.stateid = wire::kCurrentStateid});
  const Caller opener{.credentials = open->opener, .interruption = task.interruption};
  const CallOptions options{.revision = session_.revision()};
  (void)co_await session_.call(opener, compound, options);
}

void Opens::adopt(const OpenPtr& open, const wire::Open::Results& results, Epoch epoch) {
  open->accounted_for = true;
  opens_.emplace(open->number, open);
  note(open, results, epoch);
}

void Opens::note(const OpenPtr& open, const wire::Open::Results& results, Epoch epoch) {
  if (epoch >= open->stateid.epoch) {
    open->stateid = HeldStateid::of(results.stateid, epoch);
  }
  save(*open);
  const wire::OpenDelegation& delegation = results.delegation;
  if (delegation.type == wire::DelegationType::read ||
      delegation.type == wire::DelegationType::write) {
    session_.in_background([this, open, id = delegation.stateid](const Caller& task) {
      return return_delegation(task, open, id);
    });
  }
}

Async<void> Opens::return_delegation(const Caller& task, OpenPtr open, wire::Stateid delegation) {
  Compound compound(wire::Opcode::delegreturn, CacheThis::yes);
  compound.putfh(open->file).add<wire::Delegreturn>(delegation);
  const Caller opener{.credentials = open->opener, .interruption = task.interruption};
  (void)co_await session_.call(opener, compound);
}

AsyncResult<Status> Opens::reopen(Interruption* interruption, const OpenPtr& open,
                                  wire::OpenClaimType claim, const CallOptions& options) {
  const std::span<const OpenPtr> alone(&open, 1);
  const FileResult<Reopened> done = co_await reopen_together(interruption, alone, claim, options);
  if (!done) {
    co_return done.error();
  }
  co_return done->status;
}

AsyncResult<Opens::Reopened> Opens::reopen_together(Interruption* interruption,
                                                    std::span<const OpenPtr> batch,
                                                    wire::OpenClaimType claim,
                                                    const CallOptions& options) {
  Compound compound(wire::Opcode::open);
  for (const OpenPtr& open : batch) {
    wire::Open::Arguments arguments = arguments_for(*open);
    arguments.claim = claim;
    add_open(compound.putfh(open->file), arguments);
  }
  const Caller opener{.credentials = batch.front()->opener, .interruption = interruption};
  FileResult<CompoundResult> answer = co_await session_.call(opener, compound, options);
  if (!answer) {
    co_return answer.error();
  }
  Reopened done;
  for (const OpenPtr& open : batch) {
    const auto results = answer->take<wire::Open>();
    if (!results) {
      done.status = answer->ok() ? Status::io : answer->status();
      break;
    }
    ++done.count;
    note(open, *results, answer->epoch);
    if (!opens_.contains(open->number)) {
      closing_.push_back(open);  // It was closed meanwhile.
      send_closes();
    }
  }
  co_return done;
}

Async<void> Opens::reclaim_all(const Caller& task, const CallOptions& options) {
  const auto reclaims = std::make_shared<Reclaims>(session_.scheduler(), options);
  for (const auto& [number, open] : opens_) {
    if (!is_current(open->stateid)) {
      reclaims->left.push_back(open);
    }
  }
  const std::size_t calls = std::min(reclaims->left.size() / kMaxFilesInACall, kReclaimCallsAtOnce);
  for (std::size_t call = 1; call < calls; ++call) {
    session_.in_background(
        [this, reclaims](const Caller& other) { return reclaim_from(other, reclaims); });
  }
  co_await reclaim_from(task, reclaims);
  while (reclaims->callers > 0) {
    co_await reclaims->caller_ended.wait(nullptr);
  }
}

Async<void> Opens::reclaim_from(const Caller& task, std::shared_ptr<Reclaims> reclaims) {
  std::deque<OpenPtr>& left = reclaims->left;
  ++reclaims->callers;
  while (!left.empty() && session_.id()) {
    std::vector<OpenPtr> batch;
    for (; !left.empty() && batch.size() < files_in_a_call() &&
           (batch.empty() || left.front()->opener == batch.front()->opener);
         left.pop_front()) {
      if (opens_.contains(left.front()->number)) {
        batch.push_back(left.front());
      }
    }
    if (batch.empty()) {
      break;
    }
    const FileResult<Reopened> done = co_await reopen_together(
        task.interruption, batch, wire::OpenClaimType::previous, reclaims->options);
    if (done && done->status == Status::no_grace) {
      break;
    }
    // A failure ends a call early, so the opens after it go in another.
    const std::size_t tried = std::min((done ? done->count : 0) + 1, batch.size());
    left.insert(left.begin(), batch.begin() + static_cast<std::ptrdiff_t>(tried), batch.end());
  }
  left.clear();
  --reclaims->callers;
  reclaims->caller_ended.notify_all();
}

void Opens::save(HeldOpen& open, const FileHandle& place, std::string_view name) {
  session_.journal().save(open.saved, RecordKind::open_stateid, open, place, name);
}

void Opens::inherit() {
  for (Record& record : session_.journal().inherit(RecordKind::open_stateid)) {
    const auto open = std::make_shared<HeldOpen>();
    FileHandle place;
    std::string name;
    record.read(*open, place, name);
    open->saved = std::move(record);
    last_number_ = std::max(last_number_, open->number);
    if (open->accounted_for) {
      opens_.emplace(open->number, open);
    } else {
      (void)undo_if_unaccounted(open, place, name);
    }
  }
}

void Opens::keep_only(const std::set<OpenState>& in_use) {
  for (auto next = opens_.begin(); next != opens_.end();) {
    if (const OpenState number = next++->first; !in_use.contains(number)) {
      close(number);
    }
  }
  // A file that was being closed may name an open that is gone.
  last_number_ = std::max(last_number_, in_use.empty() ? 0 : *in_use.rbegin());
}

OpenPtr Opens::find(OpenState number) const {
  const auto found = opens_.find(number);
  return found == opens_.end() ? nullptr : found->second;
}

void Opens::close(OpenState number) {
  auto entry = opens_.extract(number);
  if (!entry || !is_current(entry.mapped()->stateid)) {
    return;
  }
  closing_.push_back(std::move(entry.mapped()));
  if (closing_.size() >= files_in_a_call()) {
    send_closes();
  } else if (!linger_.armed()) {
    linger_.start(kLinger, [this] { send_closes(); });
  }
}

std::size_t Opens::files_in_a_call() const {
  return std::min<std::size_t>((session_.limits().maxoperations - 1) / 2, kMaxFilesInACall);
}

void Opens::send_closes() {
  linger_.cancel();
  while (!closing_.empty()) {
    std::vector<OpenPtr> batch;
    do {
      batch.push_back(std::move(closing_.front()));
      closing_.pop_front();
    } while (!closing_.empty() && batch.size() < files_in_a_call() &&
             closing_.front()->opener == batch.front()->opener);
    session_.in_background([this, batch = std::move(batch)](const Caller& task) mutable {
      return close_together(task, std::move(batch));
    });
  }
}

/// A failure ends a call early, so the rest go in another.
Async<void> Opens::close_together(const Caller& task, std::vector<OpenPtr> batch) {
  ++closers_;
  const Caller opener{.credentials = batch.front()->opener, .interruption = task.interruption};
  for (;;) {
    std::erase_if(batch, [this](const OpenPtr& open) { return !is_current(open->stateid); });
    if (batch.empty()) {
      break;
    }
    Compound compound(wire::Opcode::close);
    for (const OpenPtr& open : batch) {
      compound.putfh(open->file).add<wire::Close>({.stateid = open->stateid.value}, 24);
    }
    const CallOptions options{.revision = session_.revision(), .persistent = true};
    const FileResult<CompoundResult> answer = co_await session_.call(opener, compound, options);
    if (!answer || answer->ok()) {
      break;
    }
    if (answer->count() > 0 || options.revision == session_.revision()) {
      const std::size_t tried = std::clamp<std::size_t>(answer->count() / 2, 1, batch.size());
      batch.erase(batch.begin(), batch.begin() + static_cast<std::ptrdiff_t>(tried));
    }
  }
  --closers_;
  closed_.notify_all();
}

Async<void> Opens::close_all(TimePoint deadline) {
  while (!opens_.empty()) {
    close(opens_.begin()->first);
  }
  send_closes();
  while (closers_ > 0 && session_.scheduler().now() < deadline) {
    co_await closed_.wait(nullptr, deadline - session_.scheduler().now());
  }
}

}  // namespace rpcrdma::client::v4
