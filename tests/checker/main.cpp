// Checks what NFS promises to many processes that share files through several mounts.
// See docs/dev/testing.md.
#include <algorithm>
#include <csignal>
#include <map>

#include "phase.hpp"

namespace checker {
namespace {

const std::vector<Workload> kWorkloads = {
    {"handover", plan_handover, {kOpenSeesClose, kOwnWrites, kNameOpens}, "", false},
    {"direct", plan_direct, {kDirectSeesDirect}, "direct", false},
    {"locks", plan_locks, {kLockSeesHolder, kLockExcludes}, "locks", false},
    {"ranges", plan_ranges, {kLockSeesHolder, kLockExcludes}, "locks", true},
    {"flock", plan_flock, {kCloseFreesFlock}, "locks", false},
    {"page", plan_page, {kSyncedStays, kOwnWrites}, "", true},
    {"append", plan_append, {kAppendsLand, kSyncedStays}, "append", false},
    {"replace", plan_replace, {kNameOpens, kNameIsCurrent, kDataBeforeName}, "", false},
    {"publish", plan_publish, {kDataBeforeName, kUnlinkedStaysOpen}, "", false},
    {"exclusive", plan_exclusive, {kExclusiveCreate}, "", false},
    {"full", plan_full, {kFailureKeepsData, kSyncedStays}, "", true},
};

struct Phase {
  std::string_view name;
  std::vector<const Workload*> workloads;
};

volatile std::sig_atomic_t is_last_pass = 0;

bool can_run(const Options& options, const Workload& workload) {
  return !options.avoids(workload.needs) &&
         (options.full_disk ? workload.tolerates_full_disk : workload.name != "full");
}

// Run alone, a workload's processes race most often. Run together, the workloads compete for the
// mount's resources.
std::vector<Phase> choose_phases(const Options& options) {
  std::vector<Phase> phases;
  Phase mixed{"mixed", {}};
  for (const Workload& workload : kWorkloads) {
    if (can_run(options, workload)) {
      phases.push_back({workload.name, {&workload}});
      mixed.workloads.push_back(&workload);
    }
  }
  phases.push_back(mixed);
  for (const std::string& name : options.workloads) {
    if (std::ranges::count(phases, name, &Phase::name) == 0) {
      refuse(fmt::format("no workload '{}' can run with these options", name));
    }
  }
  std::erase_if(phases, [&](const Phase& phase) {
    return !options.workloads.empty() && !options.workloads.contains(phase.name);
  });
  return phases;
}

std::set<Promise> promises_due(const Options& options, const std::vector<Phase>& phases,
                               int passes) {
  std::set<Promise> due;
  for (const Phase& phase : phases) {
    for (const Workload* workload : phase.workloads) {
      due.insert(workload->promises.begin(), workload->promises.end());
    }
  }
  if (!options.avoids("signals")) {
    due.insert(kNoEintr);
  }
  // A single short phase may end before a bystander has come to each of its checks.
  if (options.bystanders > 0 && options.workloads.empty() &&
      (passes > 1 || options.seed % 2 == 1)) {
    due.insert({kNoForeignBytes, kListingIsWhole});
  }
  return due;
}

int check(const Options& options) {
  const std::vector<Phase> phases = choose_phases(options);
  Checks checks{};
  std::map<Promise, int> broken;
  const auto may_go_on = [&] {
    return broken.empty() || (options.keep_going && !broken.contains(kNoHang));
  };
  int passes = 0;
  do {
    for (const Phase& phase : phases) {
      if (!may_go_on()) {
        break;
      }
      if (const auto promise =
              run_phase(options, phase.name, options.seed + passes, phase.workloads, checks)) {
        broken[*promise]++;
      }
    }
    passes++;
  } while (may_go_on() && is_last_pass == 0 &&
           (options.seconds > 0 ? seconds_run() < options.seconds : passes != options.passes));

  std::string faults;
  for (const auto& [promise, times] : broken) {
    faults += fmt::format(" {} broken in {} phases;", name_of(promise), times);
  }
  for (const Promise promise : promises_due(options, phases, passes)) {
    if (broken.empty() && checks.at(promise) == 0) {
      faults += fmt::format(" {} never checked;", name_of(promise));
    }
  }
  fmt::print("{}:{} seed {}, {} passes, {:.0f} s; checks:", faults.empty() ? "passed" : "FAILED",
             faults, options.seed, passes, seconds_run());
  for (int promise = 0; promise < kPromiseCount; promise++) {
    fmt::print(" {}={}", name_of(static_cast<Promise>(promise)), checks.at(promise));
  }
  fmt::print("\n");
  return faults.empty() ? 0 : 1;
}

}  // namespace
}  // namespace checker

int main(int argc, char** argv) {
  std::signal(SIGTERM, [](int) { checker::is_last_pass = 1; });
  return checker::check(checker::parse_options(argc, argv));
}
