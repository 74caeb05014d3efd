#include "workload.hpp"

#include <fmt/core.h>

#include <cerrno>

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;

/// Nothing, a little, about the inline threshold, or several pages.
std::uint32_t awkward_size(Random& random, std::uint32_t threshold, std::uint32_t largest) {
  switch (random.between(0, 5)) {
    case 0:
      return random.between(1, 64);
    case 1:
      return random.between(threshold - 200, threshold + 8);
    case 2:
      return random.between(1, largest);
    default:
      return 0;
  }
}

}  // namespace

Workload::Workload(Site& site, Duration span) : site_(site) {
  Random& random = site_.random();
  site_.on_errand_start = [this](const Errand& errand) { on_start(errand); };
  has_poison_ = random.chance(3);
  Duration start{};
  for (std::uint32_t id = 0, count = random.between(4, 24); id < count; ++id) {
    Entry& entry = entries_.emplace_back(
        Entry{invent_errand(id), &site_.callers[random.between(0, site_.callers.size() - 1)]});
    if (has_poison_ && id == 0) {
      entry.poison = true;
      entry.errand.run_once = false;
      entry.errand.takes = 1s + (random.chance(30) ? random.up_to(10s) : Duration());
    }
    // Calls come in bursts, which is what fills queues.
    start = random.chance(70) ? start : random.up_to(span);
    ++unfinished_;
    site_.world().after(start, [this, &entry] {
      entry.caller->host.process.post([this, &entry] { make_call(entry); });
    });
  }
}

Errand Workload::invent_errand(std::uint32_t id) {
  Random& random = site_.random();
  const std::uint32_t threshold = site_.tuning.inline_size;
  return {.id = id,
          .stream_out = awkward_size(random, threshold, 3000),
          .bulk_out = awkward_size(random, threshold, 10000),
          .stream_back = awkward_size(random, threshold, 3000),
          .bulk_back = awkward_size(random, threshold, 10000),
          .takes = random.chance(50) ? Duration() : random.any_scale(8s),
          .run_once = random.chance(60),
          .in_place = random.chance(70)};
}

void Workload::make_call(Entry& entry) {
  Random& random = site_.random();
  Call call = entry.errand.to_call();
  call.may_move = !entry.errand.run_once && random.chance(80);
  if (random.chance(8)) {
    call.deadline = 1ns + random.any_scale(10s);
    entry.may_time_out = true;
  }
  if (entry.errand.run_once && random.chance(50)) {
    ++unfinished_;
    call.on_settled = [this, &entry] {
      if (!entry.ended || std::exchange(entry.settled, true)) {
        complain(entry, "was settled twice, or before it ended");
      }
      --unfinished_;
    };
  }
  const Errand& errand = entry.errand;
  site_.note(fmt::format("{}: errand {}: out {}+{}, back {}+{}, {} us",
                         entry.caller->host.machine.name, errand.id, errand.stream_out,
                         errand.bulk_out, errand.stream_back, errand.bulk_back,
                         errand.takes / 1us));
  const CallId id = entry.caller->core->call(
      std::move(call), [this, &entry](Result<Reply> outcome) { judge(entry, std::move(outcome)); });
  if (random.chance(8)) {
    site_.world().after(random.any_scale(10s), [&entry, id] {
      entry.caller->host.process.post([&entry, id] {
        entry.cancelled = true;
        if (entry.caller->core) {
          entry.caller->core->cancel(id);
        }
      });
    });
  }
}

void Workload::on_start(const Errand& errand) {
  const Entry& entry = entries_.at(errand.id);
  if (entry.settled) {
    complain(entry, "started after its caller was told that it no longer could");
  }
  if (entry.poison) {
    site_.world().after(errand.takes - 1s, [ends = entry.caller->host.machine.ends()] {
      for (const auto& end : ends) {
        end->fail({Reason::peer_reset, ECONNRESET, "poisoned"});
      }
    });
  }
}

void Workload::judge(Entry& entry, Result<Reply> outcome) {
  site_.note(fmt::format("errand {}: {}", entry.errand.id,
                         outcome ? "answered" : outcome.error().message));
  if (std::exchange(entry.ended, true)) {
    complain(entry, "ended twice");
    return;
  }
  --unfinished_;
  if (outcome) {
    if (!entry.errand.is_answered_by(outcome->results)) {
      complain(entry, "was answered with the wrong bytes");
    }
    // A caller may sit on a reply for as long as it likes.
    if (site_.random().chance(30)) {
      entry.kept = std::move(outcome->results);
    }
    return;
  }
  const ErrorCode code = outcome.error().code;
  if (!(code == ErrorCode::cancelled && entry.cancelled) &&
      !(code == ErrorCode::timed_out && entry.may_time_out) &&
      !(code == ErrorCode::undeliverable && (entry.poison || site_.calls_may_fail_alone))) {
    complain(entry, "failed for no good reason: " + outcome.error().message);
  }
}

void Workload::settle_accounts() {
  for (Entry& entry : entries_) {
    if (!entry.ended) {
      complain(entry, "never ended, though the faults had");
    } else if (entry.kept && !entry.errand.is_answered_by(*entry.kept)) {
      complain(entry, "had its reply overwritten while the caller held it");
    }
    entry.kept.reset();
  }
  if (!is_finished()) {
    site_.world().violation(fmt::format("{} calls are unended or unsettled", unfinished_));
  }
}

void Workload::complain(const Entry& entry, const std::string& what) {
  site_.world().violation(fmt::format("errand {} {}", entry.errand.id, what));
}

}  // namespace rpcrdma::sim
