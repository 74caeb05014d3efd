#pragma once

// The completion queues (CQs) of one loop and device, which all of its queue pairs share.

#include <deque>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "lib/base/turn.hpp"
#include "lib/fabric/verbs/shared_queue.hpp"

namespace rpcrdma::fabric::verbs {

/// A completion channel and its CQs. A CQ that overflows is lost, and not every device can resize
/// one. So each queue pair reserves room for all that it can have outstanding, and when a CQ has no
/// more, one of four times the size is added. Any thread may call this.
class CompletionQueues {
 public:
  struct Queue {
    OwnedCompletionQueue handle;
    std::size_t free = 0;                      ///< Guarded by the mutex.
    std::vector<std::uint32_t> shared_queues;  ///< Those that have room here. Guarded by the mutex.
    bool is_polled = false;                    ///< The loop's.
  };

  CompletionQueues(std::shared_ptr<Device> device, OwnedCompletionChannel channel)
      : reference_(device), device_(std::move(device)), channel_(std::move(channel)) {}

  ibv_comp_channel* channel() const { return channel_.get(); }

  /// May create a CQ, so it is called in a command.
  Result<Queue*, Fault> reserve(std::size_t entries, const VerbsSharedQueue* shared);
  void unreserve(Queue& queue, std::size_t entries);

 private:
  Device::Reference reference_;
  std::shared_ptr<Device> device_;
  OwnedCompletionChannel channel_;
  std::mutex mutex_;
  std::deque<Queue> queues_;  ///< Guarded by the mutex.
};

/// An endpoint, as the poller sees it.
class CompletionHandler {
 public:
  virtual ~CompletionHandler() = default;

  /// `shared_buffer` holds the message, if this is a receive from a shared queue.
  virtual void on_completion(const ibv_wc& completion, const std::byte* shared_buffer) = 0;

  /// No more completions follow for now.
  virtual void on_batch_end() = 0;
  virtual void on_poll_failed(const Fault& fault) = 0;
};

/// Hands each completion to its endpoint, on the loop. A CQ event costs an interrupt and two system
/// calls, so a CQ that has had work is polled, and is armed only when the loop is about to sleep.
/// Its endpoints own it, and none is destroyed from its own callback, so it outlives every poll.
class CompletionPoller final : private detail::Poller {
 public:
  static Result<std::shared_ptr<CompletionPoller>, Fault> create(
      EventLoop& loop, const std::shared_ptr<Device>& device, std::shared_ptr<Commands> commands);
  ~CompletionPoller() override;

  const std::shared_ptr<CompletionQueues>& queues() const { return queues_; }
  bool is_broken() const { return is_broken_; }

  void join(std::uint32_t qp_number, CompletionHandler& handler,
            const std::shared_ptr<VerbsSharedQueue>& shared);
  void leave(std::uint32_t qp_number, const CompletionHandler& handler);

  /// Delivers the completions that are waiting, and counts them. It is not called from a handler.
  std::size_t drain(CompletionQueues::Queue& queue);

  /// Fails every endpoint. The next one gets a new poller.
  void fail(const Fault& fault);

 private:
  CompletionPoller(EventLoop& loop, std::string device, std::shared_ptr<Commands> commands)
      : loop_(loop), device_(std::move(device)), commands_(std::move(commands)) {}

  bool poll() override;
  bool arm() override;
  void on_event();
  void keep_polling(CompletionQueues::Queue& queue);
  std::size_t poll_once(CompletionQueues::Queue& queue);
  void deliver(const ibv_wc& completion);
  void end_batch();
  VerbsSharedQueue* find_shared(std::uint32_t owner);

  EventLoop& loop_;
  std::string device_;
  std::shared_ptr<Commands> commands_;
  std::shared_ptr<CompletionQueues> queues_;
  EventLoop::Watch watch_;
  std::vector<CompletionQueues::Queue*> polled_;
  std::unordered_map<std::uint32_t, CompletionHandler*> handlers_;  ///< By QP number.
  std::vector<std::weak_ptr<VerbsSharedQueue>> shared_queues_;
  bool is_broken_ = false;

  // Within a batch, the owners of the latest completion, which the next mostly has too.
  CompletionHandler* current_ = nullptr;
  std::uint32_t current_number_ = 0;
  std::shared_ptr<VerbsSharedQueue> current_shared_;
};

}  // namespace rpcrdma::fabric::verbs
