// The process that runs a phase never touches a view itself, so that it outlasts a hung mount.
#include "phase.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>

#include "model.hpp"

namespace checker {
namespace {

constexpr size_t kRoomOnFullDisk = kCapacity / 2;
constexpr uint64_t kMostToFill = uint64_t{256} << 20;
constexpr useconds_t kTick = 2000;

const int64_t kStarted = monotonic_microseconds();

std::atomic<uint64_t>* signals_handled = nullptr;

void fill_disk(Process& process) {
  struct statvfs space{};
  process.note("fill the disk");
  process.require_success(statvfs(process.path("").c_str(), &space));
  if (space.f_bavail * space.f_frsize > kMostToFill) {
    refuse("--full-disk needs a file system of its own, with at most 256 MiB free");
  }
  OpenFile ballast(process, O_RDWR | O_CREAT, "ballast", process.view());
  const Bytes data(8 * kBlock, 1);
  size_t size = 0;
  while (ballast.try_write(IoMethod::kDirect, size, data)) {
    size += data.size();
  }
  process.require_success(errno == ENOSPC || errno == EDQUOT ? 0 : -1);
  ballast.truncate(size - std::min(size, kRoomOnFullDisk));
}

void create_files(Process& process) {
  process.note("mkdir");
  process.require_success(mkdir(process.path("").c_str(), 0755));
  for (SharedFile& model : std::span(process.shared().files).first(process.shared().file_count)) {
    if (model.kind == FileKind::kAbsent) {
      continue;
    }
    process.set_file(model);
    OpenFile file(process, O_RDWR | O_CREAT | O_EXCL);
    file.descriptor();
    if (model.kind == FileKind::kFixed) {
      write_and_model(process, file, IoMethod::kBuffered, 0, model.size);
    } else if (model.kind == FileKind::kReplaced) {
      file.write(IoMethod::kBuffered, 0, contents_of_version(model, 0));
    }
  }
  if (process.options().full_disk) {
    fill_disk(process);
  }
}

// Even a failed phase must leave room for the next.
void remove_ballast(Process& process) {
  process.note("remove the ballast");
  unlink(process.path("ballast").c_str());
}

// A mount may still be removing a file that was unlinked while open, so errors mean nothing here.
void remove_files(Process& process) {
  std::error_code ignored;
  process.note("remove the directory");
  std::filesystem::remove_all(process.path(""), ignored);
}

// A job may handle a signal with SA_RESTART or without, and SIGTERM is fatal only if unhandled.
void handle_signals() {
  struct sigaction action{};
  action.sa_handler = [](int) { ++*signals_handled; };
  sigaction(SIGUSR1, &action, nullptr);
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
}

class Supervisor {
 public:
  Supervisor(const PhaseContext& context, std::vector<Role> roles, bool disturbs)
      : context_(context), roles_(std::move(roles)), disturbs_(disturbs), random_(context.seed) {}

  // Returns once every actor has finished or a promise is broken, and the processes have ended.
  void run() {
    for (size_t index = 0; index < roles_.size(); index++) {
      start(index);
    }
    while (!context_.shared.failed && has_actors()) {
      if (disturbs_) {
        disturb();
      }
      usleep(kTick);
      reap();
      watch_for_hangs();
    }
    end_all();
  }

 private:
  struct Child {
    size_t index;
    bool is_killed = false;
  };

  void start(size_t index) {
    const Role& role = roles_[index];
    Activity& activity = context_.shared.activities.at(index);
    activity.since = monotonic_microseconds();
    activity.file = role.file;
    activity.waits_for_others = false;
    // A signal must not reach the child before its handlers are in place.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    const pid_t pid = fork();
    if (pid == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      handle_signals();
      sigprocmask(SIG_SETMASK, &before, nullptr);
      Process process(context_, index, role.view, role.is_bystander,
                      role.is_bystander ? lives_ : 0);
      role.work(process);
      process.count(kNoHang);
      _exit(0);
    }
    sigprocmask(SIG_SETMASK, &before, nullptr);
    if (pid < 0) {
      refuse("cannot fork");
    }
    lives_++;
    children_[pid] = {index};
  }

  bool has_actors() const {
    return std::ranges::any_of(
        children_, [&](const auto& entry) { return !roles_[entry.second.index].is_bystander; });
  }

  void disturb() {
    auto& [pid, child] =
        *std::next(children_.begin(), static_cast<int>(random_() % children_.size()));
    const bool is_kill = random_() % 16 == 0 && roles_[child.index].is_bystander;
    if (is_kill && !context_.options.avoids("kills")) {
      child.is_killed = true;
      kill(pid, SIGKILL);
    } else if (!context_.options.avoids("signals")) {
      kill(pid, random_() % 2 == 0 ? SIGTERM : SIGUSR1);
    }
  }

  void reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto ended = children_.extract(pid);
      if (ended.empty()) {
        continue;
      }
      const Child& child = ended.mapped();
      if (WIFEXITED(status) && WEXITSTATUS(status) == 2) {
        std::exit(2);
      } else if (child.is_killed && !is_ending_) {
        start(child.index);
      } else if (!child.is_killed && status != 0) {
        blame(pid, child, kCallsSucceed,
              fmt::format("expected the process to finish, got wait status {:#x}", status));
      }
    }
  }

  void watch_for_hangs() {
    const int timeout = context_.options.timeout;
    const int64_t limit = monotonic_microseconds() - int64_t{timeout} * 1'000'000;
    for (const auto& [pid, child] : children_) {
      const Activity& activity = context_.shared.activities.at(child.index);
      // A process that waits for others gets a second longer, so that the process which blocks it
      // is reported.
      const int64_t since =
          activity.waits_for_others
              ? std::max(activity.since, activity.file.load()->last_progress).load() + 1'000'000
              : activity.since.load();
      if (since < limit) {
        has_hung_ = true;
        blame(pid, child, kNoHang,
              fmt::format("expected progress, got none for {} s{}", timeout,
                          child.is_killed ? ", even after SIGKILL" : ""));
        return;
      }
    }
  }

  void blame(pid_t pid, const Child& child, Promise promise, std::string detail) const {
    const Activity& activity = context_.shared.activities.at(child.index);
    detail += fmt::format("\n  in: {}", activity.text.data());
    for (const auto& [other_pid, other] : children_) {
      std::string place;
      std::ifstream(fmt::format("/proc/{}/wchan", other_pid)) >> place;
      detail += fmt::format("\n  pid {} sleeps in {}, after: {}", other_pid, place,
                            context_.shared.activities.at(other.index).text.data());
    }
    const std::string& view = context_.options.views.at(roles_[child.index].view);
    report(context_, promise, fmt::format("{} on view {}", pid, view), activity.file, detail);
  }

  // A process that has found a fault is left to finish its report.
  void end_all() {
    is_ending_ = true;
    while (context_.shared.failed && context_.shared.broken == kPromiseCount) {
      usleep(kTick);
    }
    for (auto& [pid, child] : children_) {
      child.is_killed = true;
      kill(pid, SIGKILL);
    }
    while (!children_.empty() && !has_hung_) {
      usleep(kTick);
      reap();
      watch_for_hangs();
    }
  }

  const PhaseContext& context_;
  std::vector<Role> roles_;
  bool disturbs_;
  std::mt19937_64 random_;
  std::map<pid_t, Child> children_;
  uint64_t lives_ = 0;
  bool is_ending_ = false;
  bool has_hung_ = false;
};

}  // namespace

SharedFile& Plan::add_file(std::string_view name, FileKind kind, size_t size) {
  SharedFile& file = context_.shared.files.at(context_.shared.file_count++);
  set_line(file.name, name);
  file.kind = kind;
  file.salt = (context_.seed * kMaxFiles + context_.shared.file_count) * (kCapacity + 1);
  file.period = kCapacity;
  file.size = size;
  return file;
}

void Plan::add_actors(SharedFile& file, int view, int count, const Work& work) {
  file.actors += count;
  roles_.insert(roles_.end(), count, {view, &file, work});
}

void Plan::add_actors_on_views(SharedFile& file, int views, const Work& work) {
  for (int view = 0; view < views; view++) {
    add_actors(file, view, options().processes, work);
  }
}

void Plan::add_bystanders(const std::vector<SharedFile*>& files) {
  // Bystanders can also hide a fault, by refreshing a cache that would have been stale.
  if (context_.seed % 2 == 0) {
    return;
  }
  const Work work = [files](Process& process) { run_bystander(process, files); };
  for (int view = 0; view < options().view_count(); view++) {
    // On the server, bystanders would disturb no cache and only use the processor.
    const int count = std::min(options().bystanders, view < options().mounts ? INT_MAX : 1);
    roles_.insert(roles_.end(), count, {view, files[0], work, true});
  }
}

double seconds_run() { return static_cast<double>(monotonic_microseconds() - kStarted) / 1e6; }

std::optional<Promise> run_phase(const Options& options, std::string_view name, uint64_t seed,
                                 const std::vector<const Workload*>& workloads, Checks& checks) {
  void* memory =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    refuse("cannot map shared memory");
  }
  // The kernel has zeroed the mapping, and a constructor would touch every page of every model.
  Shared& shared = *static_cast<Shared*>(memory);
  shared.broken = kPromiseCount;
  signals_handled = &shared.checks[kNoEintr];
  // No mount can have cached the absence of a name that was never used.
  const std::string directory = fmt::format("{}-{}-{:08x}", name, seed, std::random_device()());
  const PhaseContext context{options, shared, std::string(name), directory, seed};
  Plan plan(context);
  for (const Workload* workload : workloads) {
    workload->plan(plan);
  }

  const int home = options.view_count() - 1;
  Supervisor(context, {{home, nullptr, create_files}}, false).run();
  if (!shared.failed) {
    fmt::print("phase {}, seed {}: {} processes, at {:.1f} s\n", name, seed, plan.roles().size(),
               seconds_run());
    std::fflush(stdout);
    Supervisor(context, plan.roles(), true).run();
  }
  const Promise broken_by_work = shared.broken;
  if (broken_by_work != kNoHang) {
    shared.failed = false;
    Supervisor(context,
               {{home, nullptr, broken_by_work == kPromiseCount ? remove_files : remove_ballast}},
               false)
        .run();
  }

  for (size_t promise = 0; promise < checks.size(); promise++) {
    checks.at(promise) += shared.checks.at(promise);
  }
  const Promise broken = shared.broken;
  munmap(memory, sizeof(Shared));
  return broken == kPromiseCount ? std::nullopt : std::optional(broken);
}

}  // namespace checker
