#include "lib/tirpc/call_queue.hpp"

#include <sched.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <utility>

#include "support/errors.hpp"

namespace rpcrdma::tirpc {
namespace {

/// Further calls get SYSTEM_ERR.
constexpr std::size_t kMaxQueuedCalls = 65536;

/// The background thread takes back a loop that has had no turn for between one and two of these.
constexpr Duration kLoanPeriod = std::chrono::milliseconds(2);

/// How long polling goes on before svc_run gets to look at its other descriptors.
constexpr Duration kPollingSlice = std::chrono::microseconds(20);

}  // namespace

Result<void> CallQueue::start() {
  ready_.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!ready_) {
    return errno_error(errno, "cannot create an eventfd");
  }
  auto thread = BackgroundJob::start("rpcrdma", [this] { drive_in_background(); });
  if (!thread) {
    return thread.error();
  }
  thread_ = std::move(*thread);
  return {};
}

void CallQueue::push(Item item) {
  const std::scoped_lock lock(mutex_);
  if (item.request ? items_.size() < kMaxQueuedCalls : callers_.erase(item.connection) > 0) {
    if (item.request) {
      callers_.insert(item.connection);
    }
    items_.push_back(std::move(item));
    if (!is_ready_) {
      loop_.stop();  // The background thread wakes svc_run once it has left the loop.
    }
  }
}

void CallQueue::drive_in_background() {
  std::unique_lock lock(mutex_);
  while (!is_finished_) {
    if (driver_ != Driver::background) {
      const std::uint64_t turns = borrowed_turns_;
      if (!given_back_.wait_for(lock, kLoanPeriod,
                                [this] { return driver_ == Driver::background; }) &&
          driver_ == Driver::lent && borrowed_turns_ == turns) {
        driver_ = Driver::background;
      }
    } else if (!is_ready_ && !items_.empty()) {
      is_ready_ = true;
      driver_ = Driver::lent;
      ::eventfd_write(ready_.get(), 1);
    } else {
      lock.unlock();
      loop_.run();
      lock.lock();
    }
  }
}

void CallQueue::finish() {
  const std::scoped_lock lock(mutex_);
  is_finished_ = true;
  loop_.stop();
}

void CallQueue::wait() {
  {
    const std::scoped_lock lock(mutex_);
    is_ready_ = true;  // Nobody will come for another loan.
    driver_ = Driver::background;
  }
  given_back_.notify_one();
  thread_.wait();
}

std::optional<CallQueue::Item> CallQueue::next() {
  std::optional<Item> item = pop();
  if (item) {
    polling_since_.reset();
    return item;
  }
  return poll();
}

std::optional<CallQueue::Item> CallQueue::pop() {
  const std::scoped_lock lock(mutex_);
  if (items_.empty()) {
    return std::nullopt;
  }
  std::optional<Item> item(std::move(items_.front()));
  items_.pop_front();
  return item;
}

std::optional<CallQueue::Item> CallQueue::poll() {
  const TimePoint entered = loop_.now();
  const TimePoint began = std::exchange(polling_since_, std::nullopt).value_or(entered);
  for (Task nothing; polling_.allows(began) && turn(nothing); ::sched_yield()) {
    std::optional<Item> item = pop();
    const TimePoint now = loop_.now();
    if (item || now - began >= PollingPolicy::kWindow) {
      polling_.record(began, now, item.has_value());
      if (item) {
        return item;
      }
      break;
    }
    if (now - entered >= kPollingSlice) {
      polling_since_ = began;
      return std::nullopt;
    }
  }
  give_back();
  return std::nullopt;
}

void CallQueue::run_and_flush(Task task) {
  if (!turn(task)) {
    task();
  }
}

/// Runs `first`, if there is one, and a turn of the loop that does not sleep. False if the loop is
/// not on loan.
bool CallQueue::turn(Task& first) {
  std::unique_lock lock(mutex_);
  if (driver_ != Driver::lent) {
    return false;
  }
  driver_ = Driver::borrower;
  lock.unlock();
  if (first) {
    loop_.run_and_wait(std::move(first));
  }
  loop_.post([this] { loop_.stop(); });
  loop_.run();
  lock.lock();
  driver_ = Driver::lent;
  ++borrowed_turns_;
  return true;
}

void CallQueue::give_back() {
  std::unique_lock lock(mutex_);
  if (items_.empty()) {
    eventfd_t ignored = 0;
    ::eventfd_read(ready_.get(), &ignored);
    is_ready_ = false;
    driver_ = Driver::background;
    lock.unlock();
    given_back_.notify_one();
  }
}

}  // namespace rpcrdma::tirpc
