#include "server/lease/lease_monitor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <future>

#include "server/vfs/identity.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::storage {
namespace {

/// Each of a holder's WRITEs causes an event. So after a round that found only such events, the
/// next ones gather for this long.
constexpr int kOwnEventsPauseMs = 1;

std::uint64_t read_sysctl(const char* path, std::uint64_t otherwise) {
  const auto text = read_whole_file(AT_FDCWD, path, 64);
  return text ? parse_count(text->substr(0, text->find('\n'))).value_or(otherwise) : otherwise;
}

/// Taking on the daemon's identity costs more than a failed attempt, and an owner needs none.
template <typename Attempt>
auto as_daemon_if_refused(Attempt attempt) {
  auto outcome = attempt();
  if (outcome || (outcome.error().number != EACCES && outcome.error().number != EPERM)) {
    return outcome;
  }
  resume_own_identity();
  return attempt();
}

}  // namespace

LeaseMonitor::LeaseMonitor(std::size_t descriptor_limit,
                           Function<void(InodeKey, Disturbance)> on_disturbed)
    : on_disturbed_(std::move(on_disturbed)),
      break_time_(static_cast<std::int64_t>(read_sysctl("/proc/sys/fs/lease-break-time", 45))),
      descriptors_(descriptor_limit),
      // The watches are shared with all of this user's programs.
      most_watches_(read_sysctl("/proc/sys/fs/inotify/max_user_watches", 8192) / 4 * 3) {}

LeaseMonitor::~LeaseMonitor() {
  if (job_) {
    ::eventfd_write(stop_.get(), 1);
    job_.wait();
  }
}

bool LeaseMonitor::start() {
  resume_own_identity();
  sigset_t breaks;
  ::sigemptyset(&breaks);
  ::sigaddset(&breaks, SIGIO);
  for (std::uint32_t table = 0; table <= LeaseDescriptors::kMaxShelves; ++table) {
    ::sigaddset(&breaks, LeaseDescriptors::signal_of(table));
  }
  signals_.reset(::signalfd(-1, &breaks, SFD_CLOEXEC | SFD_NONBLOCK));
  events_.reset(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  stop_.reset(::eventfd(0, EFD_CLOEXEC));
  if (!signals_ || !events_ || !stop_) {
    return false;
  }
  std::promise<pid_t> promise;
  std::future<pid_t> thread = promise.get_future();
  auto job = BackgroundJob::start("leases", [this, started = std::move(promise)]() mutable {
    started.set_value(::gettid());
    run();
  });
  if (job) {
    job_ = std::move(*job);
    thread_ = thread.get();
  }
  return static_cast<bool>(job_);
}

ErrnoOr<void> LeaseMonitor::make_room() {
  std::vector<InodeKey> broken;
  std::unique_lock lock(mutex_);
  const bool has_room =
      (job_ || start()) && by_watch_.size() < most_watches_ && descriptors_.make_room(broken);
  lock.unlock();
  for (const InodeKey key : broken) {
    on_disturbed_(key, Disturbance::opened);
  }
  return has_room ? ErrnoOr<void>() : Errno{ENOSPC};
}

ErrnoOr<void> LeaseMonitor::watch_and_lease(KernelLease& lease, const Inode& file, Access access) {
  // Reads on a loop use a write lease's descriptor too, and must not set the access time.
  auto opened = as_daemon_if_refused(
      [&] { return file.reopen(access == Access::read ? O_RDONLY : O_RDWR | O_NOATIME); });
  if (!opened) {
    return opened.error();
  }
  const auto watch = as_daemon_if_refused([&]() -> ErrnoOr<int> {
    const int added = ::inotify_add_watch(events_.get(), file.proc_path().c_str(),
                                          IN_ATTRIB | IN_MODIFY | IN_MOVE_SELF);
    return added < 0 ? ErrnoOr<int>(last_errno()) : added;
  });
  if (!watch) {
    return watch.error();
  }
  const int number = opened->get();
  {
    const std::lock_guard lock(mutex_);
    const std::lock_guard lease_lock(lease.mutex);
    lease.lent = lease.descriptor = std::make_shared<const UniqueFd>(std::move(*opened));
    lease.access = access;
    lease.is_duplicated = false;
    by_watch_[lease.watch = *watch] = &lease;
    descriptors_.add(lease);
  }
  return as_daemon_if_refused(
      [&] { return set_lease(number, access, LeaseDescriptors::signal_of(0), thread_); });
}

ErrnoOr<void> LeaseMonitor::take(KernelLease& lease, Inode& file, Access access) {
  ErrnoOr<void> taken = make_room();
  taken = taken ? watch_and_lease(lease, file, access) : taken;
  taken = taken ? file.refresh() : taken;
  if (!taken) {
    end(lease);
    return taken;
  }
  const std::lock_guard lock(mutex_);
  const std::lock_guard lease_lock(lease.mutex);
  lease.stamp = ChangeStamp::of(file.attributes);
  descriptors_.settle(lease);
  return {};
}

void LeaseMonitor::end(KernelLease& lease) {
  std::unique_lock lock(mutex_);
  const int watch = std::exchange(lease.watch, -1);
  if (watch < 0) {
    return;
  }
  by_watch_.erase(watch);
  const SharedFd descriptor = descriptors_.remove(lease);
  std::unique_lock lease_lock(lease.mutex);
  lease.access = Access::none;
  lease.descriptor = nullptr;
  lease.lent.reset();
  const bool outlasts_lease = descriptor.use_count() > 1 || lease.is_duplicated;
  lease_lock.unlock();
  lock.unlock();
  ::inotify_rm_watch(events_.get(), watch);
  // If it can, the last close ends the lease. A program that waits to run the file would otherwise
  // find it still open for writing, and fail with ETXTBSY.
  if (descriptor && outlasts_lease) {
    drop_lease(descriptor->get());
  }
}

void LeaseMonitor::abandon(KernelLease& lease) {
  std::unique_lock lock(mutex_);
  if (const std::lock_guard lease_lock(lease.mutex);
      lease.watch >= 0 && lease.table != 0 && !lease.is_duplicated) {
    by_watch_.erase(std::exchange(lease.watch, -1));
    descriptors_.forget(lease);
  }
  lock.unlock();
  end(lease);
}

SharedFd LeaseMonitor::descriptor(KernelLease& lease) {
  if (const std::lock_guard lease_lock(lease.mutex); SharedFd lent = lease.lent.lock()) {
    return lent;
  }
  const std::lock_guard lock(mutex_);
  return descriptors_.fetch(lease);
}

void LeaseMonitor::begin_own_change(KernelLease& lease, std::uint32_t events) {
  const std::lock_guard lock(lease.mutex);
  for (std::size_t kind = 0; kind < lease.own.size(); ++kind) {
    lease.own[kind].running += (events & KernelLease::kEvents[kind]) != 0 ? 1U : 0U;
  }
}

void LeaseMonitor::end_own_change(KernelLease& lease, std::uint32_t events, Inode& file) {
  const std::lock_guard lock(lease.mutex);
  (void)file.refresh();
  const ChangeStamp now = ChangeStamp::of(file.attributes);
  lease.stamp = {(events & IN_ATTRIB) != 0 ? now.rights : lease.stamp.rights, now.contents};
  for (std::size_t kind = 0; kind < lease.own.size(); ++kind) {
    if ((events & KernelLease::kEvents[kind]) != 0) {
      lease.own[kind] = {lease.own[kind].running - 1, round_ + 1};
    }
  }
}

/// Events are the holder's own if it has lately made a change of each kind, and the file is still
/// as it left it.
bool LeaseMonitor::is_own(KernelLease& lease, std::uint32_t events) {
  Inode file{.descriptor = descriptors_.fetch(lease)};
  const std::lock_guard lock(lease.mutex);
  bool is_changing = false;
  for (std::size_t kind = 0; kind < lease.own.size(); ++kind) {
    const KernelLease::OwnChanges& own = lease.own[kind];
    if ((events & KernelLease::kEvents[kind]) != 0 && own.running == 0 && own.last_round < round_) {
      return false;
    }
    is_changing = is_changing || own.running > 0;
  }
  if (!file.refresh()) {
    return false;
  }
  const ChangeStamp now = ChangeStamp::of(file.attributes);
  return (lease.own.front().running > 0 || now.rights == lease.stamp.rights) &&
         (is_changing || now.contents == lease.stamp.contents);
}

/// For when the kernel has had to drop signals or events.
void LeaseMonitor::disturb_all(Disturbed& disturbed) const {
  for (const auto& [watch, lease] : by_watch_) {
    disturbed.emplace_back(lease->key, Disturbance::opened);
  }
}

void LeaseMonitor::read_signals(Disturbed& disturbed) {
  signalfd_siginfo signal{};
  while (::read(signals_.get(), &signal, sizeof signal) == sizeof signal) {
    const std::lock_guard lock(mutex_);
    if (signal.ssi_signo == SIGIO) {
      disturb_all(disturbed);
    } else if (const KernelLease* lease =
                   descriptors_.signalled(static_cast<int>(signal.ssi_signo), signal.ssi_fd)) {
      disturbed.emplace_back(lease->key, Disturbance::opened);
    }
  }
}

void LeaseMonitor::read_events(Disturbed& disturbed) {
  ++round_;
  std::unordered_map<int, std::uint32_t> by_file;
  alignas(inotify_event) std::array<char, 16384> batch;
  // A watch on a file gives events without names, so a batch that is not full was the last.
  for (ssize_t size = batch.size(); size == std::ssize(batch);) {
    size = ::read(events_.get(), batch.data(), batch.size());
    for (ssize_t at = 0; at < size; at += ssize_t{sizeof(inotify_event)}) {
      const auto* event = reinterpret_cast<const inotify_event*>(batch.data() + at);
      by_file[event->wd] |= event->mask;
    }
  }
  for (const auto& [watch, events] : by_file) {
    const std::lock_guard lock(mutex_);
    const auto found = by_watch_.find(watch);
    if ((events & IN_Q_OVERFLOW) != 0) {
      disturb_all(disturbed);
    } else if (found != by_watch_.end() && !is_own(*found->second, events)) {
      disturbed.emplace_back(found->second->key, Disturbance::changed);
    }
  }
}

void LeaseMonitor::run() {
  for (bool pauses = false;;) {
    std::array<pollfd, 3> sources{
        {{stop_.get(), POLLIN, 0}, {signals_.get(), POLLIN, 0}, {events_.get(), POLLIN, 0}}};
    ::poll(sources.data(), pauses ? 2 : 3, pauses ? kOwnEventsPauseMs : -1);
    if (sources[0].revents != 0) {
      return;
    }
    Disturbed disturbed;
    if (sources[2].revents != 0) {
      read_events(disturbed);
    }
    pauses = sources[2].revents != 0 && disturbed.empty();
    if (sources[1].revents != 0) {
      read_signals(disturbed);
    }
    for (const auto& [key, disturbance] : disturbed) {
      on_disturbed_(key, disturbance);
    }
  }
}

}  // namespace rpcrdma::storage
