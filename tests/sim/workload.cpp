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

Workload::Workload(Scenario& scenario, Duration span) : scenario_(scenario) {
  Random& random = scenario_.random();
  scenario_.on_call_start = [this](const TestCall& test_call) { on_start(test_call); };
  has_poison_ = random.chance(3);
  Duration start{};
  for (std::uint32_t id = 0, count = random.between(4, 24); id < count; ++id) {
    Entry& entry = entries_.emplace_back(Entry{
        random_test_call(id), &scenario_.callers[random.between(0, scenario_.callers.size() - 1)]});
    if (has_poison_ && id == 0) {
      entry.poison = true;
      entry.test_call.run_once = false;
      entry.test_call.takes = 1s + (random.chance(30) ? random.up_to(10s) : Duration());
    }
    // Calls come in bursts, which is what fills queues.
    start = random.chance(70) ? start : random.up_to(span);
    ++unfinished_;
    scenario_.world().after(start, [this, &entry] {
      entry.caller->host.process.post([this, &entry] { make_call(entry); });
    });
  }
}

TestCall Workload::random_test_call(std::uint32_t id) {
  Random& random = scenario_.random();
  const std::uint32_t threshold = scenario_.tuning.inline_size;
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
  Random& random = scenario_.random();
  Call call = entry.test_call.to_call();
  call.may_move = !entry.test_call.run_once && random.chance(80);
  if (random.chance(8)) {
    call.deadline = 1ns + random.any_scale(10s);
    entry.may_time_out = true;
  }
  if (entry.test_call.run_once && random.chance(50)) {
    ++unfinished_;
    call.on_settled = [this, &entry] {
      if (!entry.ended || std::exchange(entry.settled, true)) {
        report_violation(entry, "was settled twice, or before it ended");
      }
      --unfinished_;
    };
  }
  const TestCall& test_call = entry.test_call;
  scenario_.note(fmt::format("{}: call {}: out {}+{}, back {}+{}, {} us",
                             entry.caller->host.machine.name, test_call.id, test_call.stream_out,
                             test_call.bulk_out, test_call.stream_back, test_call.bulk_back,
                             test_call.takes / 1us));
  const CallId id = entry.caller->core->call(
      std::move(call),
      [this, &entry](Result<Reply> outcome) { check_result(entry, std::move(outcome)); });
  if (random.chance(8)) {
    scenario_.world().after(random.any_scale(10s), [&entry, id] {
      entry.caller->host.process.post([&entry, id] {
        entry.cancelled = true;
        if (entry.caller->core) {
          entry.caller->core->cancel(id);
        }
      });
    });
  }
}

void Workload::on_start(const TestCall& test_call) {
  const Entry& entry = entries_.at(test_call.id);
  if (entry.settled) {
    report_violation(entry, "started after its caller was told that it no longer could");
  }
  if (entry.poison) {
    scenario_.world().after(test_call.takes - 1s, [ends = entry.caller->host.machine.ends()] {
      for (const auto& end : ends) {
        end->fail({Reason::peer_reset, ECONNRESET, "poisoned"});
      }
    });
  }
}

void Workload::check_result(Entry& entry, Result<Reply> outcome) {
  scenario_.note(fmt::format("call {}: {}", entry.test_call.id,
                             outcome ? "answered" : outcome.error().message));
  if (std::exchange(entry.ended, true)) {
    report_violation(entry, "ended twice");
    return;
  }
  --unfinished_;
  if (outcome) {
    if (!entry.test_call.is_answered_by(outcome->results)) {
      report_violation(entry, "was answered with the wrong bytes");
    }
    // A caller may sit on a reply for as long as it likes.
    if (scenario_.random().chance(30)) {
      entry.kept = std::move(outcome->results);
    }
    return;
  }
  const ErrorCode code = outcome.error().code;
  if (!(code == ErrorCode::cancelled && entry.cancelled) &&
      !(code == ErrorCode::timed_out && entry.may_time_out) &&
      !(code == ErrorCode::undeliverable && (entry.poison || scenario_.calls_may_fail_alone))) {
    report_violation(entry, "failed for no good reason: " + outcome.error().message);
  }
}

void Workload::check_all_ended() {
  for (Entry& entry : entries_) {
    if (!entry.ended) {
      report_violation(entry, "never ended, though the faults had");
    } else if (entry.kept && !entry.test_call.is_answered_by(*entry.kept)) {
      report_violation(entry, "had its reply overwritten while the caller held it");
    }
    entry.kept.reset();
  }
  if (!is_finished()) {
    scenario_.world().violation(fmt::format("{} calls are unended or unsettled", unfinished_));
  }
}

void Workload::report_violation(const Entry& entry, const std::string& what) {
  scenario_.world().violation(fmt::format("call {} {}", entry.test_call.id, what));
}

}  // namespace rpcrdma::sim
