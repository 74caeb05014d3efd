#include "rpcrdma/event_loop.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "lib/base/loop_lock.hpp"
#include "lib/base/recycling.hpp"
#include "lib/base/turn.hpp"
#include "support/errors.hpp"
#include "support/invariant.hpp"
#include "support/polling.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma {
namespace {

constexpr std::uint64_t kWakeId = 0;
constexpr std::size_t kEventsPerTurn = 64;

/// While pollers bring the work and the descriptors bring none, the descriptors are checked this
/// often, and not with a system call on every turn.
constexpr Duration kFetchInterval = std::chrono::microseconds(10);

struct Watcher {
  int descriptor = -1;
  Readiness interest;
  Function<void(Readiness)> on_ready;
};

/// Marks this thread as inside run() for as long as it lives.
class RunScope {
 public:
  RunScope() { ++depth(); }
  RunScope(const RunScope&) = delete;
  RunScope& operator=(const RunScope&) = delete;
  ~RunScope() { --depth(); }

  static int& depth() {
    thread_local int runs = 0;
    return runs;
  }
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
  RecycledMap<TimerKey, Timer*> timers;
  std::uint64_t next_id = kWakeId + 1;

  PollingPolicy polling;
  bool was_busy = false;  ///< It has handled an event or a posted task since it last slept.
  detail::TurnList<detail::Poller> pollers;
  detail::TurnQueue end_of_turn;
  TimePoint fetched_at;
  bool descriptors_are_busy = false;

  std::mutex mutex;
  std::vector<Task> posted;  ///< Guarded by the mutex.
  bool asleep = false;       ///< Guarded by the mutex. Only a sleeping loop costs a wake-up call.
  std::atomic<bool> has_posted = false;  ///< Changed under the mutex.
  std::atomic<int> wakers = 0;           ///< Posters that have yet to write to `wake`.
  std::vector<Task> running;             ///< Trades its storage with `posted`.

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
    has_posted = false;
    return std::exchange(posted, std::move(running));
  }

  void run_posted() {
    if (!has_posted) {
      return;
    }
    was_busy = true;
    std::vector<Task> tasks = take_posted();
    for (Task& task : tasks) {
      std::exchange(task, {})();
    }
    tasks.clear();
    running = std::move(tasks);
  }

  int milliseconds_to_sleep(TimePoint now) {
    constexpr std::chrono::milliseconds kLongest = std::chrono::hours(1);
    const Duration wait = timers.empty() ? kLongest : timers.begin()->first.first - now;
    const std::scoped_lock lock(mutex);
    asleep =
        posted.empty() && end_of_turn.empty() && !(stopping && in_run) && wait > Duration::zero();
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

  /// Gives each poller one batch. A callback may end any of them.
  bool poll_pollers() {
    bool found = false;
    detail::TurnList<detail::Poller> due;
    due.swap(pollers);
    while (!due.empty()) {
      detail::Poller& poller = due.front();
      due.pop_front();
      pollers.push_back(poller);
      found = poller.poll() || found;
    }
    return found;
  }

  /// False if one of them found work, so that the loop must not sleep.
  bool arm_pollers() {
    while (!pollers.empty()) {
      detail::Poller& poller = pollers.front();
      pollers.pop_front();
      if (!poller.arm()) {
        return false;
      }
    }
    return true;
  }

  bool deliver_all(Events events) {
    for (const epoll_event& event : events) {
      deliver(event.data.u64, event.events);
    }
    descriptors_are_busy = !events.empty();
    return descriptors_are_busy;
  }

  /// Handles whatever is ready, without waiting, and returns whether anything was.
  bool look(Events room, TimePoint now) {
    const bool found = !pollers.empty() && poll_pollers();
    if (!pollers.empty() && !descriptors_are_busy && now - fetched_at < kFetchInterval) {
      return found;
    }
    end_of_turn.run();
    fetched_at = now;
    return deliver_all(fetch(room, 0)) || found;
  }

  /// Busy-polls for a moment, and returns whether work came.
  bool busy_poll(Events room, TimePoint began) {
    const TimePoint next_timer = timers.empty() ? TimePoint::max() : timers.begin()->first.first;
    for (TimePoint now = began;; now = std::chrono::steady_clock::now()) {
      const bool found = look(room, now) || now >= next_timer || has_posted || !end_of_turn.empty();
      if (found || now - began >= PollingPolicy::kWindow) {
        if (now != began) {
          polling.record(began, now, found);
        }
        return found;
      }
      if (fetched_at == now) {
        ::sched_yield();  // The thread that has our answer may be waiting for this very processor.
      }
    }
  }

  void sleep(Events room) {
    const TimePoint now = std::chrono::steady_clock::now();
    const int milliseconds = pollers.empty() ? milliseconds_to_sleep(now) : 0;
    const Events events = fetch(room, milliseconds);
    {
      const std::scoped_lock lock(mutex);
      asleep = false;
    }
    fetched_at = now;
    was_busy = deliver_all(events) || (was_busy && milliseconds == 0);
  }

  void poll(TimePoint now) {
    std::array<epoll_event, kEventsPerTurn> room;
    if (was_busy && polling.allows(now) ? busy_poll(room, now)
                                        : !pollers.empty() && look(room, now)) {
      was_busy = true;
    } else if (arm_pollers()) {
      sleep(room);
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
  while (state_->wakers > 0) {
    ::sched_yield();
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
  const RunScope scope;
  state_->in_run = true;
  while (!state_->stopping.exchange(false)) {
    turn();
  }
}

bool EventLoop::is_any_running_here() noexcept { return RunScope::depth() > 0; }

void EventLoop::turn() {
  // Descriptors come before timers: if this process was stalled, a reply that arrived in time must
  // be seen before its timeout fires.
  state_->end_of_turn.run();
  state_->poll(now());
  state_->run_posted();
  state_->end_of_turn.run();
  run_due_timers();
  state_->end_of_turn.run();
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

void detail::LoopAccess::add_poller(EventLoop& loop, Poller& poller) {
  loop.state_->pollers.push_back(poller);
}

detail::TurnQueue* EventLoop::turn_queue() { return &state_->end_of_turn; }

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
  State& state = *state_;
  {
    const std::scoped_lock lock(state.mutex);
    state.posted.push_back(std::move(task));
    state.has_posted = true;
    if (!std::exchange(state.asleep, false)) {
      return;
    }
    ++state.wakers;
  }
  // Not under the mutex, on which the woken loop would at once have to wait.
  ::eventfd_write(state.wake.get(), 1);
  --state.wakers;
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
