#include "lib/fabric/verbs/completions.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>

#include "lib/fabric/arrival_batch.hpp"
#include "lib/fabric/faults.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// What a batch gives rise to is posted after it. A small batch lets the peer start on that while
/// we handle the next.
constexpr std::size_t kCompletionsPerPoll = 16;
constexpr std::size_t kMostPollsToDrain = 256;
constexpr std::size_t kCqGrowth = 4;

}  // namespace

Result<CompletionQueues::Queue*, Fault> CompletionQueues::reserve(std::size_t entries,
                                                                  const VerbsSharedQueue* shared) {
  const auto take_room_in = [&](Queue& queue) {
    const bool adds_shared =
        shared != nullptr && std::ranges::count(queue.shared_queues, shared->owner()) == 0;
    const std::size_t needed = entries + (adds_shared ? shared->depth() : 0);
    if (needed > queue.free) {
      return false;
    }
    queue.free -= needed;
    if (adds_shared) {
      queue.shared_queues.push_back(shared->owner());
    }
    return true;
  };
  const std::scoped_lock lock(mutex_);
  for (Queue& queue : queues_) {
    if (take_room_in(queue)) {
      return &queue;
    }
  }
  // Providers add an entry and round up to a power of two.
  const std::size_t least = std::bit_ceil(entries + (shared != nullptr ? shared->depth() : 0) + 1);
  const std::size_t last =
      queues_.empty() ? 0
                      : std::bit_floor(static_cast<std::size_t>(queues_.back().handle->cqe) + 1);
  static std::atomic<unsigned> next_vector = 0;
  const auto vectors = static_cast<unsigned>(std::max(device_->context()->num_comp_vectors, 1));
  Queue& queue = queues_.emplace_back();
  for (const std::size_t wanted : {std::max(least, kCqGrowth * last), least}) {
    queue.free = std::min<std::size_t>(wanted - 1, device_->max_completions());
    queue.handle.reset(::ibv_create_cq(device_->context(), static_cast<int>(queue.free), &queue,
                                       channel(), static_cast<int>(next_vector++ % vectors)));
    if (queue.handle && ::ibv_req_notify_cq(queue.handle.get(), 0) == 0 && take_room_in(queue)) {
      return &queue;
    }
  }
  const int number = errno;
  queues_.pop_back();
  return explain_verb(number, "create a completion queue", device_->name());
}

void CompletionQueues::unreserve(Queue& queue, std::size_t entries) {
  const std::scoped_lock lock(mutex_);
  queue.free += entries;
}

Result<std::shared_ptr<CompletionPoller>, Fault> CompletionPoller::create(
    EventLoop& loop, const std::shared_ptr<Device>& device, std::shared_ptr<Commands> commands) {
  OwnedCompletionChannel channel(::ibv_create_comp_channel(device->context()));
  if (!channel || !make_nonblocking(channel->fd)) {
    return explain_verb(errno, "create a completion channel", device->name());
  }
  std::shared_ptr<CompletionPoller> self(
      new CompletionPoller(loop, device->name(), std::move(commands)));
  auto watch = loop.watch(channel->fd, {.readable = true},
                          [poller = self.get()](Readiness) { poller->on_event(); });
  if (!watch) {
    return local_fault(watch.error().number, "watch a completion queue");
  }
  self->queues_ = std::make_shared<CompletionQueues>(device, std::move(channel));
  self->watch_ = *std::move(watch);
  return self;
}

CompletionPoller::~CompletionPoller() {
  watch_ = {};
  commands_->release(std::move(queues_));
}

void CompletionPoller::join(std::uint32_t qp_number, CompletionHandler& handler,
                            const std::shared_ptr<VerbsSharedQueue>& shared) {
  handlers_[qp_number] = &handler;
  std::erase_if(shared_queues_, [](const auto& known) { return known.expired(); });
  const auto is_this_one = [&](const auto& known) { return known.lock() == shared; };
  if (shared && std::ranges::none_of(shared_queues_, is_this_one)) {
    shared_queues_.push_back(shared);
  }
}

void CompletionPoller::leave(std::uint32_t qp_number, const CompletionHandler& handler) {
  if (const auto found = handlers_.find(qp_number);
      found != handlers_.end() && found->second == &handler) {
    handlers_.erase(found);
  }
  current_ = current_ == &handler ? nullptr : current_;
}

void CompletionPoller::on_event() {
  ibv_cq* handle = nullptr;
  void* context = nullptr;
  if (::ibv_get_cq_event(queues_->channel(), &handle, &context) == 0) {
    ::ibv_ack_cq_events(handle, 1);
    keep_polling(*static_cast<CompletionQueues::Queue*>(context));
    poll();
  } else if (errno != EAGAIN && errno != EINTR) {
    fail(explain_verb(EIO, "wait for completions", device_));
  }
}

void CompletionPoller::keep_polling(CompletionQueues::Queue& queue) {
  if (!is_broken_ && !std::exchange(queue.is_polled, true)) {
    polled_.push_back(&queue);
    start_polling(loop_);
  }
}

bool CompletionPoller::poll() {
  std::size_t found = 0;
  for (std::size_t index = 0; index < polled_.size(); ++index) {
    // A batch from each CQ would favour the connections of the small ones.
    found += polled_.size() == 1 ? poll_once(*polled_[index]) : drain(*polled_[index]);
  }
  return found > 0;
}

bool CompletionPoller::arm() {
  while (!polled_.empty()) {
    CompletionQueues::Queue& queue = *polled_.back();
    polled_.pop_back();
    queue.is_polled = false;
    if (::ibv_req_notify_cq(queue.handle.get(), 0) != 0) {
      fail(explain_verb(EIO, "wait for completions", device_));
    } else if (poll_once(queue) > 0) {  // Those came before the request, and raise no event.
      keep_polling(queue);
      return false;
    }
  }
  return true;
}

std::size_t CompletionPoller::drain(CompletionQueues::Queue& queue) {
  std::size_t found = 0;
  for (std::size_t polls = 0; polls < kMostPollsToDrain && found == polls * kCompletionsPerPoll;
       ++polls) {
    found += poll_once(queue);
  }
  return found;
}

std::size_t CompletionPoller::poll_once(CompletionQueues::Queue& queue) {
  std::array<ibv_wc, kCompletionsPerPoll> room;
  const int count = ::ibv_poll_cq(queue.handle.get(), kCompletionsPerPoll, room.data());
  if (count <= 0) {
    if (count < 0) {
      fail(explain_verb(EIO, "poll for completions", device_));
    }
    return 0;
  }
  const ArrivalBatch batch;
  for (const ibv_wc& completion : std::span(room).first(static_cast<std::size_t>(count))) {
    deliver(completion);
  }
  end_batch();
  current_shared_.reset();
  return static_cast<std::size_t>(count);
}

void CompletionPoller::deliver(const ibv_wc& completion) {
  if (current_ == nullptr || current_number_ != completion.qp_num) {
    end_batch();
    const auto found = handlers_.find(completion.qp_num);
    current_ = found != handlers_.end() ? found->second : nullptr;
    current_number_ = completion.qp_num;
  }
  const WrId id = WrId::from(completion.wr_id);
  if (id.kind != WrId::shared_receive) {
    if (current_ != nullptr) {
      current_->on_completion(completion, nullptr);
    }
  } else if (VerbsSharedQueue* shared = find_shared(id.owner)) {
    const std::byte* buffer = shared->take(id.index);
    if (current_ != nullptr) {
      current_->on_completion(completion, buffer);
    }
    shared->give_back(id.index);
  }
}

void CompletionPoller::end_batch() {
  if (CompletionHandler* handler = std::exchange(current_, nullptr)) {
    handler->on_batch_end();
  }
}

VerbsSharedQueue* CompletionPoller::find_shared(std::uint32_t owner) {
  for (auto known = shared_queues_.begin(); !current_shared_ || current_shared_->owner() != owner;
       ++known) {
    if (known == shared_queues_.end()) {
      return nullptr;
    }
    current_shared_ = known->lock();
  }
  return current_shared_.get();
}

void CompletionPoller::fail(const Fault& fault) {
  is_broken_ = true;
  watch_ = {};
  polled_.clear();
  current_ = nullptr;
  for (const auto& known : shared_queues_) {
    if (const auto shared = known.lock()) {
      shared->mark_broken();
    }
  }
  while (!handlers_.empty()) {
    handlers_.extract(handlers_.begin()).mapped()->on_poll_failed(fault);
  }
}

}  // namespace rpcrdma::fabric::verbs
