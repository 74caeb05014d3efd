#include "client/v4/state/opens.hpp"

#include <algorithm>

#include "client/v4/conversions.hpp"

namespace rpcrdma::client::v4 {
namespace {

constexpr std::size_t kMaxFilesInACall = 16;
constexpr std::size_t kReclaimCallsAtOnce = 8;

/// With a delegation whose entry names a long principal.
constexpr std::size_t kOpenResultsSize = 384;

}  // namespace

struct Opens::Reclaims {
  Reclaims(Scheduler& scheduler, wire::OpenClaimType how, CallOptions wanted)
      : claim(how), options(std::move(wanted)), caller_ended(scheduler) {}

  wire::OpenClaimType claim;
  CallOptions options;
  std::deque<OpenPtr> left;
  std::size_t callers = 0;
  Condition caller_ended;
};

OpenPtr Opens::prepare(const Caller& caller, Rights rights) {
  const bool writes = (rights & kMayWrite) != 0;
  const bool reads = !writes || (rights & kMayRead) != 0;
  auto open = std::make_shared<HeldOpen>();
  open->number = ++last_number_;
  open->opener = caller.credentials;
  open->access = (reads ? wire::kShareRead : 0) | (writes ? wire::kShareWrite : 0);
  open->wants_delegation = delegations_.are_wanted();
  open->ticket = delegations_.ticket();
  return open;
}

wire::Open::Arguments Opens::arguments_for(const HeldOpen& open) {
  const std::uint32_t kind =
      (open.access & wire::kShareWrite) != 0 ? wire::kWantWriteDeleg : wire::kWantReadDeleg;
  return {.share_access = open.access | (open.wants_delegation ? kind : wire::kWantNoDeleg),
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
/// the file again and closes it. A server may also repeat the delegation that it granted.
Async<void> Opens::undo(const Caller& task, OpenPtr open, FileHandle place, std::string name) {
  co_await session_.pause(task.interruption, Duration::zero());
  wire::Open::Arguments arguments = arguments_for(*open);
  arguments.claim = name.empty() ? wire::OpenClaimType::fh : wire::OpenClaimType::null;
  arguments.name = std::move(name);
  Compound compound(wire::Opcode::close, CacheThis::yes);
  add_getfh(add_open(compound.putfh(place), arguments))
      .add<wire::Close>({.stateid = wire::kCurrentStateid});
  const Caller opener{.credentials = open->opener, .interruption = task.interruption};
  const CallOptions options{.revision = session_.revision()};
  FileResult<CompoundResult> answer = co_await session_.call(opener, compound, options);
  const auto results = answer ? answer->take<wire::Open>() : std::nullopt;
  if (std::optional<FileHandle> file = results ? take_handle(*answer) : std::nullopt) {
    open->file = std::move(*file);
    delegations_.note({*open, 0, results->delegation, answer->epoch});
  }
}

void Opens::add(const OpenPtr& open) {
  open->accounted_for = true;
  opens_.emplace(open->number, open);
  by_file_.emplace(open->file, open->number);
}

void Opens::adopt(const OpenPtr& open, const wire::Open::Results& results, Epoch epoch) {
  add(open);
  note(open, results, epoch, true);
}

void Opens::adopt_closed(const OpenPtr& open, const wire::Open::Results& results, Epoch epoch,
                         bool is_closed) {
  if (is_closed) {
    delegations_.note({*open, open->number, results.delegation, epoch, open->ticket, true});
  } else {
    adopt(open, results, epoch);
    close(open->number);
  }
}

OpenState Opens::open_locally(const Caller& caller, const FileHandle& file, Rights rights) {
  const OpenPtr open = prepare(caller, rights);
  open->file = file;
  add(open);
  save(*open);
  return open->number;
}

void Opens::note(const OpenPtr& open, const wire::Open::Results& results, Epoch epoch,
                 bool is_first) {
  if (epoch >= open->stateid.epoch) {
    open->stateid = HeldStateid::of(results.stateid, epoch);
  }
  save(*open);
  // The reply to a claim may repeat the delegation that it was made under.
  const Delegations::HeldPtr known = is_first ? nullptr : delegations_.find(open->file);
  if (!known || known->stateid != HeldStateid::of(results.delegation.stateid, epoch)) {
    delegations_.note({*open, open->number, results.delegation, epoch, open->ticket, is_first});
  }
}

/// Under a delegation that is being recalled, a plain OPEN could be made to wait for its return.
AsyncResult<Status> Opens::reopen(Interruption* interruption, const OpenPtr& open,
                                  wire::OpenClaimType claim, const CallOptions& options) {
  const std::span<const OpenPtr> alone(&open, 1);
  const bool is_delegated =
      claim == wire::OpenClaimType::fh && delegations_.find_usable(open->file, open->access);
  const wire::OpenClaimType first = is_delegated ? wire::OpenClaimType::deleg_cur_fh : claim;
  FileResult<Reopened> done = co_await reopen_together(interruption, alone, first, options);
  if (done && is_delegated && done->status != Status::ok) {
    done = co_await reopen_together(interruption, alone, claim, options);
  }
  if (!done) {
    co_return done.error();
  }
  co_return done->status;
}

wire::Open::Arguments Opens::arguments_to_reopen(const HeldOpen& open,
                                                 wire::OpenClaimType claim) const {
  wire::Open::Arguments arguments = arguments_for(open);
  arguments.share_access = open.access | wire::kWantNoDeleg;
  const Delegations::HeldPtr delegation = delegations_.find_usable(open.file, open.access);
  if (claim == wire::OpenClaimType::previous) {
    arguments.claim = claim;

    // Until its queued data has gone, a writer relies on the file's staying as it is.
    if (delegation && delegation->writes && !is_current(delegation->stateid) &&
        (open.access & wire::kShareWrite) != 0) {
      arguments.share_access = open.access;
      arguments.delegate_type = wire::DelegationType::write;
    }
  } else if (claim == wire::OpenClaimType::deleg_cur_fh && delegation &&
             is_current(delegation->stateid)) {
    arguments.claim = claim;
    arguments.delegate_stateid = delegation->stateid.value;
  }
  return arguments;
}

AsyncResult<Opens::Reopened> Opens::reopen_together(Interruption* interruption,
                                                    std::span<const OpenPtr> batch,
                                                    wire::OpenClaimType claim,
                                                    const CallOptions& options) {
  Compound compound(wire::Opcode::open);
  for (const OpenPtr& open : batch) {
    add_open(compound.putfh(open->file), arguments_to_reopen(*open, claim));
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
    note(open, *results, answer->epoch, false);
    if (!opens_.contains(open->number)) {
      releases_.close(open, Releases::kAtOnce);  // It was closed meanwhile.
    }
  }
  co_return done;
}

Async<void> Opens::reclaim_all(const Caller& task, const CallOptions& options) {
  const auto reclaims =
      std::make_shared<Reclaims>(session_.scheduler(), wire::OpenClaimType::previous, options);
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

/// An open that cannot be claimed is made again at its next use.
Async<void> Opens::claim_all(const Caller& task, const FileHandle& file,
                             const CallOptions& options) {
  const auto claims =
      std::make_shared<Reclaims>(session_.scheduler(), wire::OpenClaimType::deleg_cur_fh, options);
  for (auto next = by_file_.lower_bound({file, 0}); next != by_file_.end() && next->first == file;
       ++next) {
    if (const OpenPtr open = find(next->second); !is_current(open->stateid)) {
      claims->left.push_back(open);
    }
  }
  co_await reclaim_from(task, claims);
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
    const FileResult<Reopened> done =
        co_await reopen_together(task.interruption, batch, reclaims->claim, reclaims->options);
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
      add(open);
    } else {
      open->wants_delegation = session_.settings().max_delegations > 0;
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

bool Opens::is_open(const FileHandle& file) const {
  const auto first = by_file_.lower_bound({file, 0});
  return first != by_file_.end() && first->first == file;
}

void Opens::close(OpenState number) {
  auto entry = opens_.extract(number);
  if (!entry) {
    return;
  }
  const OpenPtr& open = entry.mapped();
  by_file_.erase({open->file, number});
  if (is_current(open->stateid)) {
    const bool can_wait = (open->access & wire::kShareWrite) == 0 ||
                          delegations_.is_trusted(open->file, open->access);
    releases_.close(open, can_wait ? Releases::kAtLeisure : Releases::kSoon);
  }
  if (!is_open(open->file)) {
    delegations_.note_closed(open->file);
  }
}

void Opens::close_all() {
  while (!opens_.empty()) {
    close(opens_.begin()->first);
  }
}

std::size_t Opens::files_in_a_call() const {
  return std::min<std::size_t>((session_.limits().maxoperations - 1) / 2, kMaxFilesInACall);
}

}  // namespace rpcrdma::client::v4
