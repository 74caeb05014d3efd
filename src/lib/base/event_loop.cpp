#include "rpcrdma/event_loop.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "lib/base/loop_lock.hpp"
#include "support/errors.hpp"
#include "support/invariant.hpp"
#include "support/polling.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma {
namespace {

constexpr std::uint64_t kWakeId = 0;
constexpr std::size_t kEventsPerTurn = 64;

struct Watcher {
  int descriptor = -1;
  Readiness interest;
  Function<void(Readiness)> on_ready;
};

epoll_event to_epoll(std::uint64_t id, Readiness interest) {
  return {.events = (interest.readable ? EPOLLIN : 0U) | (interest.writable ? EPOLLOUT : 0U),
          .data = {.u64 = id}};
}

}  // namespace

struct EventLoop::State {
  UniqueFd epoll;
  UniqueFd wake;
  detail::LoopLock loop_lock;
  std::atomic<bool> stopping = false;
  /// Whether the owner is run(). Any other owner leaves `stopping` set for the next run().
  bool in_run = false;

  // Events name their watcher by an id that is never reused, so one that was already fetched when
  // its watch ended finds nothing.
  std::unordered_map<std::uint64_t, std::shared_ptr<Watcher>> watchers;
  std::map<TimerKey, Timer*> timers;
  std::uint64_t next_id = kWakeId + 1;

  PollingPolicy polling;
  bool was_busy = false;  ///< It has handled an event or a posted task since it last slept.

  std::mutex mutex;
  std::vector<Task> posted;  ///< Guarded by the mutex.
  bool asleep = false;       ///< Guarded by the mutex. Only a sleeping loop costs a wake-up call.

  /// Guarded by the mutex. stop() sets this latch to release a run() that is still waiting for the
  /// loop lock.
  detail::LoopLock::Latch* waiting_run = nullptr;

  /// The caller holds the mutex.
  void wake_up() {
    if (std::exchange(asleep, false)) {
      ::eventfd_write(wake.get(), 1);
    }
  }

  std::vector<Task> take_posted() {
    const std::scoped_lock lock(mutex);
    return std::exchange(posted, {});
  }

  void run_posted() {
    for (Task& task : take_posted()) {
      was_busy = true;
      std::exchange(task, {})();
    }
  }

  int milliseconds_to_sleep(TimePoint now) {
    constexpr std::chrono::milliseconds kLongest = std::chrono::hours(1);
    const Duration wait = timers.empty() ? kLongest : timers.begin()->first.first - now;
    const std::scoped_lock lock(mutex);
    asleep = posted.empty() && !(stopping && in_run) && wait > Duration::zero();
    const auto rounded = std::chrono::ceil<std::chrono::milliseconds>(wait);
    return asleep ? static_cast<int>(std::min(rounded, kLongest).count()) : 0;
  }

  using Events = std::span<epoll_event>;

  Events fetch(Events room, int milliseconds) const {
    const int count =
        ::epoll_wait(epoll.get(), room.data(), static_cast<int>(room.size()), milliseconds);
    invariant(count >= 0 || errno == EINTR, "epoll_wait works");
    return room.first(static_cast<std::size_t>(std::max(count, 0)));
  }

  bool has_posted() {
    const std::scoped_lock lock(mutex);
    return !posted.empty();
  }

  /// Busy-polls for a moment. Returns nothing if no work came, and otherwise the ready events,
  /// which may be none.
  std::optional<Events> busy_poll(Events room, TimePoint began) {
    const TimePoint next_timer = timers.empty() ? TimePoint::max() : timers.begin()->first.first;
    for (TimePoint now = began;; now = std::chrono::steady_clock::now()) {
      const Events events = fetch(room, 0);
      const bool found = !events.empty() || now >= next_timer || has_posted();
      if (found || now - began >= PollingPolicy::kWindow) {
        if (now != began) {
          polling.record(began, now, found);
        }
        return found ? std::optional(events) : std::nullopt;
      }
      ::sched_yield();  // The thread that has our answer may be waiting for this very processor.
    }
  }

  Events sleep(Events room) {
    const int milliseconds = milliseconds_to_sleep(std::chrono::steady_clock::now());
    was_busy = was_busy && milliseconds == 0;
    const Events events = fetch(room, milliseconds);
    const std::scoped_lock lock(mutex);
    asleep = false;
    return events;
  }

  void poll(TimePoint now) {
    std::array<epoll_event, kEventsPerTurn> room;
    const auto found = was_busy && polling.allows(now) ? busy_poll(room, now) : std::nullopt;
    for (const epoll_event& event : found ? *found : sleep(room)) {
      was_busy = true;
      deliver(event.data.u64, event.events);
    }
  }

  void deliver(std::uint64_t id, std::uint32_t events) {
    if (id == kWakeId) {
      eventfd_t ignored = 0;
      ::eventfd_read(wake.get(), &ignored);
    } else if (const auto found = watchers.find(id); found != watchers.end()) {
      const std::shared_ptr<Watcher> watcher = found->second;  // Its callback may end the watch.
      const Readiness ready{.readable = (events & EPOLLIN) != 0 && watcher->interest.readable,
                            .writable = (events & EPOLLOUT) != 0 && watcher->interest.writable,
                            .broken = (events & (EPOLLERR | EPOLLHUP)) != 0};
      if (ready != Readiness{}) {
        watcher->on_ready(ready);
      }
    }
  }
};

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
  auto state = std::make_unique<State>();
  state->epoll.reset(::epoll_create1(EPOLL_CLOEXEC));
  state->wake.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  epoll_event event = to_epoll(kWakeId, {.readable = true});
  if (!state->epoll || !state->wake ||
      ::epoll_ctl(state->epoll.get(), EPOLL_CTL_ADD, state->wake.get(), &event) != 0) {
    return errno_error(errno, "cannot create an event loop");
  }
  return std::unique_ptr<EventLoop>(new EventLoop(std::move(state)));
}

EventLoop::EventLoop(std::unique_ptr<State> state) : state_(std::move(state)) {}

EventLoop::~EventLoop() {
  // Destroying a task that never ran may post another, or cancel timers and watches.
  const detail::LoopLock::Guard held = state_->loop_lock.try_acquire();
  while (!state_->take_posted().empty()) {
  }
}

void EventLoop::run() {
  invariant(!on_owner_thread(), "a loop is not run from its own callback");
  // A thread that is blocked in a call may hold the loop lock for as long as an outage lasts.
  detail::LoopLock::Latch stopped;
  {
    const std::scoped_lock lock(state_->mutex);
    if (state_->stopping.exchange(false)) {
      return;
    }
    state_->waiting_run = &stopped;
  }
  const detail::LoopLock::Guard held = state_->loop_lock.acquire_unless(stopped);
  {
    const std::scoped_lock lock(state_->mutex);
    state_->waiting_run = nullptr;
  }
  if (!held) {
    state_->stopping = false;
    return;
  }
  state_->in_run = true;
  while (!state_->stopping.exchange(false)) {
    turn();
  }
}

void EventLoop::turn() {
  // Descriptors come before timers: if this process was stalled, a reply that arrived in time must
  // be seen before its timeout fires.
  state_->poll(now());
  state_->run_posted();
  run_due_timers();
}

void EventLoop::run_and_wait(Task task) {
  detail::LoopLock& loop_lock = state_->loop_lock;
  if (loop_lock.is_held_here()) {
    task();
    return;
  }
  if (const detail::LoopLock::Guard held = loop_lock.try_acquire()) {
    task();
    return;
  }
  // The task runs on whichever thread holds the loop lock first: the present owner, or this thread
  // once that owner has left.
  struct PendingTask {
    Task task;
    detail::LoopLock::Latch done;
  };
  const auto pending = std::make_shared<PendingTask>();
  pending->task = std::move(task);
  const auto run_if_pending = [&loop_lock, pending] {
    if (pending->task) {
      std::exchange(pending->task, {})();
      loop_lock.signal(pending->done);
    }
  };
  post(run_if_pending);
  if (const detail::LoopLock::Guard held = loop_lock.acquire_unless(pending->done)) {
    run_if_pending();
  }
}

detail::LoopLock& detail::LoopAccess::loop_lock(EventLoop& loop) { return loop.state_->loop_lock; }

void detail::LoopAccess::await(EventLoop& loop, LoopLock::Latch& latch) {
  if (const LoopLock::Guard held = loop_lock(loop).acquire_unless(latch)) {
    loop.state_->in_run = false;
    while (!latch.is_set()) {
      loop.turn();
    }
  }
}

void EventLoop::run_due_timers() {
  // A timer started during this pass waits for the next, so none can starve the descriptors.
  const TimerKey limit{now(), state_->next_id};
  while (!state_->timers.empty() && state_->timers.begin()->first < limit) {
    fire(*state_->timers.extract(state_->timers.begin()).mapped());
  }
}

void EventLoop::stop() {
  const std::scoped_lock lock(state_->mutex);
  state_->stopping = true;
  if (state_->waiting_run != nullptr) {
    state_->loop_lock.signal(*state_->waiting_run);
  }
  state_->wake_up();
}

TimePoint EventLoop::now() const { return std::chrono::steady_clock::now(); }

void EventLoop::post(Task task) {
  const std::scoped_lock lock(state_->mutex);
  state_->posted.push_back(std::move(task));
  state_->wake_up();
}

bool EventLoop::on_owner_thread() const { return state_->loop_lock.is_held_here(); }

Scheduler::TimerKey EventLoop::arm(TimePoint due, Timer& timer) {
  const TimerKey key{due, state_->next_id++};
  state_->timers.emplace(key, &timer);
  return key;
}

void EventLoop::disarm(TimerKey key) { state_->timers.erase(key); }

Result<EventLoop::Watch> EventLoop::watch(int descriptor, Readiness interest,
                                          Function<void(Readiness)> on_ready) {
  const std::uint64_t id = state_->next_id++;
  epoll_event event = to_epoll(id, interest);
  if (::epoll_ctl(state_->epoll.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    return errno_error(errno, "cannot watch a descriptor");
  }
  state_->watchers.emplace(
      id, std::make_shared<Watcher>(Watcher{descriptor, interest, std::move(on_ready)}));
  Watch watch;
  watch.state_ = state_.get();
  watch.id_ = id;
  return watch;
}

EventLoop::Watch::Watch(Watch&& other) noexcept
    : state_(std::exchange(other.state_, nullptr)), id_(other.id_) {}

EventLoop::Watch& EventLoop::Watch::operator=(Watch&& other) noexcept {
  Watch taken(std::move(other));
  std::swap(state_, taken.state_);
  std::swap(id_, taken.id_);
  return *this;
}

EventLoop::Watch::~Watch() {
  if (state_ != nullptr) {
    const auto node = state_->watchers.extract(id_);
    ::epoll_ctl(state_->epoll.get(), EPOLL_CTL_DEL, node.mapped()->descriptor, nullptr);
  }
}

void EventLoop::Watch::set_interest(Readiness interest) {
  if (state_ == nullptr) {
    return;
  }
  Watcher& watcher = *state_->watchers.at(id_);
  if (std::exchange(watcher.interest, interest) != interest) {
    epoll_event event = to_epoll(id_, interest);
    const int status = ::epoll_ctl(state_->epoll.get(), EPOLL_CTL_MOD, watcher.descriptor, &event);
    invariant(status == 0, "a watched descriptor is open");
  }
}

}  // namespace rpcrdma
