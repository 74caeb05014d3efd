#include "standin/device/completion_queue.hpp"

#include "standin/device/footprint.hpp"
#include "standin/device/queue_pair.hpp"

namespace rpcrdma::standin {
namespace {

constexpr std::size_t kWordBits = 64;
constexpr int kPoison = 0xa5;

struct Channel : ibv_comp_channel {
  Bell bell;
  std::atomic<int> users;
};

void notify(Fabric& fabric, CqRecord& cq) {
  if (cq.armed && cq.armed.exchange(false) && cq.channel.serial != 0) {
    fabric.ring(cq.channel, cq.token);
  }
}

/// Fills only the fields that the verbs define for such a completion.
void report(const CompletionQueue::Entry& entry, ibv_wc& wc) {
  std::memset(&wc, kPoison, sizeof wc);
  wc.wr_id = entry.wr_id;
  wc.status = entry.status;
  wc.vendor_err = 0;
  wc.qp_num = entry.qp->qp_num;
  if (entry.opcode != IBV_WC_RECV) {
    entry.qp->retire(entry.sequence);
  }
  if (entry.status != IBV_WC_SUCCESS) {
    return;
  }
  wc.opcode = entry.opcode;
  wc.wc_flags = 0;
  if (entry.opcode == IBV_WC_RECV || entry.opcode == IBV_WC_RDMA_READ) {
    wc.byte_len = entry.byte_len;
  }
  if (entry.invalidated_rkey != 0) {
    wc.wc_flags = IBV_WC_WITH_INV;
    wc.invalidated_rkey = entry.invalidated_rkey;
  }
}

}  // namespace

CompletionQueue* CompletionQueue::for_event(Context& context, std::uint32_t token) {
  const std::scoped_lock lock(context.cqs_mutex);
  const auto found = context.cqs.find(token);
  if (found == context.cqs.end()) {
    return nullptr;
  }
  found->second->unacknowledged.add();
  return found->second;
}

void CompletionQueue::announce(Fabric& fabric, const QpRecord& qp) {
  CqRecord& cq = fabric->cqs[qp.receive_cq];
  const std::size_t word = qp.slot_in_cq / kWordBits;
  cq.ready[word] |= std::uint64_t{1} << qp.slot_in_cq % kWordBits;
  cq.summary |= std::uint64_t{1} << word % kWordBits;
  notify(fabric, cq);
}

CompletionQueue::CompletionQueue(const ibv_cq& fields, CqRecord& its_record)
    : ibv_cq(fields), record(its_record), fabric_(Context::of(context).process.fabric) {}

[[gnu::flatten]] int CompletionQueue::poll(std::span<ibv_wc> room) {
  const std::scoped_lock lock(lock_);
  if (record.summary != 0) {
    harvest();
  }
  if (overrun_) {
    return -EOVERFLOW;
  }
  if (entries_.empty() && ready_.empty()) {
    return 0;
  }
  // A card promises no order between queues: a reply may complete before the Send that it answers.
  receives_first_ = !receives_first_;
  std::size_t count = receives_first_ ? take_messages(room) : 0;
  count += take_entries(room.subspan(count));
  count += take_messages(room.subspan(count));
  return static_cast<int>(count);
}

void CompletionQueue::harvest() {
  for (std::uint64_t marks = record.summary.exchange(0); marks != 0; marks &= marks - 1) {
    for (auto word = static_cast<std::size_t>(std::countr_zero(marks));
         word * kWordBits < slots_.size(); word += kWordBits) {
      for (std::uint64_t bits = record.ready[word].exchange(0); bits != 0; bits &= bits - 1) {
        const std::size_t slot =
            word * kWordBits + static_cast<std::size_t>(std::countr_zero(bits));
        QueuePair* qp = slot < slots_.size() ? slots_[slot] : nullptr;
        const std::uint32_t fresh =
            qp != nullptr && !qp->inbox_closed ? qp->inbox.look(qp->record) : 0;
        if (fresh > 0 && fresh == qp->inbox.backlog()) {
          ready_.push(qp);
        }
        backlog_ += fresh;
      }
    }
  }
  check_room();
}

CompletionQueue::Entry CompletionQueue::receive(QueuePair& qp) {
  Message& message = qp.inbox.take(fabric_, qp.record);
  --backlog_;
  if (qp.receive_failed) {
    return {&qp, qp.receives().flush_one().value_or(0), IBV_WC_WR_FLUSH_ERR, IBV_WC_RECV};
  }
  const auto [wr_id, status] = qp.receives().fill(message);
  if (status != IBV_WC_SUCCESS) {
    qp.receive_failed = true;
    fabric_.fail(qp.record);
  }
  return {&qp, wr_id, status, IBV_WC_RECV, message.length, message.invalidated_rkey};
}

std::size_t CompletionQueue::take_entries(std::span<ibv_wc> room) {
  const std::size_t count = std::min(room.size(), entries_.size());
  for (ibv_wc& wc : room.first(count)) {
    report(entries_.pop(), wc);
  }
  return count;
}

std::size_t CompletionQueue::take_messages(std::span<ibv_wc> room) {
  std::size_t count = 0;
  while (count < room.size() && !ready_.empty()) {
    QueuePair* qp = ready_.pop();
    do {
      report(receive(*qp), room[count++]);
    } while (count < room.size() && qp->inbox.backlog() > 0 && ready_.empty());
    if (qp->inbox.backlog() > 0) {
      ready_.push(qp);
    }
  }
  return count;
}

void CompletionQueue::check_room() {
  if (entries_.size() + backlog_ > static_cast<std::size_t>(cqe) &&
      !std::exchange(overrun_, true)) {
    Context::of(context).raise(IBV_EVENT_CQ_ERR, handle);
    for (QueuePair* qp : slots_) {
      if (qp != nullptr) {
        Context::of(context).raise(IBV_EVENT_QP_FATAL, qp->qp_num);
        fabric_.fail(qp->record);
      }
    }
  }
}

void CompletionQueue::push(const Entry& entry) {
  {
    const std::scoped_lock lock(lock_);
    entries_.push(entry);
    check_room();
  }
  notify(fabric_, record);
}

std::optional<Index> CompletionQueue::attach(QueuePair& qp) {
  const std::scoped_lock lock(lock_);
  if (free_slots_.empty()) {
    if (slots_.size() == CqRecord::kWords * kWordBits) {
      return std::nullopt;
    }
    free_slots_.push_back(static_cast<Index>(slots_.size()));
    slots_.push_back(nullptr);
  }
  const Index slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot] = &qp;
  return slot;
}

void CompletionQueue::flush_receives(QueuePair& qp) {
  std::unique_lock lock(lock_);
  const std::size_t before = entries_.size();
  if (!std::exchange(qp.inbox_closed, true)) {
    if (qp.inbox.backlog() > 0) {
      ready_.erase_if([&qp](const QueuePair* other) { return other == &qp; });
    }
    backlog_ += qp.inbox.look(qp.record);
    while (qp.inbox.backlog() > 0) {
      entries_.push(receive(qp));
    }
  }
  while (const auto wr_id = qp.srq == nullptr ? qp.receives().flush_one() : std::nullopt) {
    entries_.push({&qp, *wr_id, IBV_WC_WR_FLUSH_ERR, IBV_WC_RECV});
  }
  check_room();
  if (entries_.size() > before) {
    lock.unlock();
    notify(fabric_, record);
  }
}

void CompletionQueue::forget(QueuePair& qp) {
  const std::scoped_lock lock(lock_);
  const auto count_loss = [&qp] {
    if (qp.srq != nullptr) {
      qp.record.counters.bump(Counter::lost_receives);
    }
  };
  if (qp.recv_cq == this && !std::exchange(qp.inbox_closed, true)) {
    backlog_ -= qp.inbox.backlog();
    ready_.erase_if([&qp](const QueuePair* other) { return other == &qp; });
    qp.inbox.look(qp.record);
    for (std::uint32_t left = qp.inbox.backlog(); left > 0; --left) {
      qp.receives().flush_one();
      count_loss();
    }
  }
  entries_.erase_if([&](const Entry& entry) {
    if (entry.qp == &qp && entry.opcode == IBV_WC_RECV) {
      count_loss();
    }
    return entry.qp == &qp;
  });
  if (const Index slot = qp.record.slot_in_cq; slot < slots_.size() && slots_[slot] == &qp) {
    slots_[slot] = nullptr;
    free_slots_.push_back(slot);
  }
}

STANDIN_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  if (const int error = Context::of(context).command("create_comp_channel", 0); error != 0) {
    return null_with(error);
  }
  const Bell bell = Context::of(context).process.fabric.make_bell();
  return bell.descriptor >= 0 ? new Channel{{context, bell.descriptor, 0}, bell, 0} : nullptr;
}

STANDIN_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  auto* own = static_cast<Channel*>(channel);
  if (own->users != 0) {
    return EBUSY;
  }
  Context::of(own->context).process.fabric.remove_bell(own->bell);
  ::close(own->fd);
  delete own;
  return 0;
}

STANDIN_EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                                     ibv_comp_channel* channel, int comp_vector) {
  Context& own = Context::of(context);
  if (const int error = own.command("create_cq", 3); error != 0) {
    return null_with(error);
  }
  if (cqe < 1 || static_cast<std::uint32_t>(cqe) > own.card().max_cqe || comp_vector < 0 ||
      comp_vector >= context->num_comp_vectors ||
      (channel != nullptr && channel->context != context)) {
    return null_with(EINVAL);
  }
  const std::size_t bytes = footprint_of_cq(static_cast<std::size_t>(cqe));
  if (!own.process.pin(bytes)) {
    return null_with(ENOMEM);
  }
  CqRecord* record = own.process.fabric->cqs.claim(own.process.index);
  if (record == nullptr) {
    own.process.unpin(bytes);
    return null_with(ENOMEM);
  }
  record->token =
      (record->token / kMaxQps + 1) % 256 * kMaxQps + own.process.fabric->cqs.index_of(*record);
  record->armed = false;
  record->channel = {};
  if (channel != nullptr) {
    record->channel = static_cast<Channel*>(channel)->bell;
    ++static_cast<Channel*>(channel)->users;
  }
  auto* cq = new CompletionQueue({context, channel, cq_context, record->token, cqe}, *record);
  const std::scoped_lock lock(own.cqs_mutex);
  own.cqs[cq->handle] = cq;
  return cq;
}

STANDIN_EXPORT int ibv_resize_cq(ibv_cq* /*cq*/, int /*cqe*/) { return EOPNOTSUPP; }

STANDIN_EXPORT int ibv_destroy_cq(ibv_cq* cq) {
  Context& context = Context::of(cq->context);
  CompletionQueue& own = CompletionQueue::of(cq);
  if (const int error = context.release("destroy_cq", 3); error != 0) {
    return error;
  }
  if (own.users != 0) {
    return EBUSY;
  }
  {
    const std::scoped_lock lock(context.cqs_mutex);
    context.cqs.erase(cq->handle);
  }
  own.unacknowledged.wait();
  if (cq->channel != nullptr) {
    --static_cast<Channel*>(cq->channel)->users;
  }
  context.process.unpin(footprint_of_cq(static_cast<std::size_t>(cq->cqe)));
  own.record.owner = 0;
  delete &own;
  return 0;
}

STANDIN_EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Context& context = Context::of(channel->context);
  do {
    std::uint32_t token = 0;
    if (::read(channel->fd, &token, sizeof token) != sizeof token) {
      return fail_with(context.own_device().is_removed() ? EIO : errno);
    }
    *cq = CompletionQueue::for_event(context, token);
  } while (*cq == nullptr);
  *cq_context = (*cq)->cq_context;
  return 0;
}

STANDIN_EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  CompletionQueue::of(cq).unacknowledged.acknowledge(nevents);
}

}  // namespace rpcrdma::standin
