#include "standin/device/receive_queue.hpp"

#include "standin/device/footprint.hpp"
#include "standin/device/memory.hpp"

namespace rpcrdma::standin {
namespace {

ReceiveQueueRecord& claim_queue(const Context& context) {
  ReceiveQueueRecord* record = context.process.fabric->receive_queues.claim(context.process.index);
  if (record == nullptr) {
    give_up("the fabric has no room for another receive queue");
  }
  record->device = context.own_device().index;
  record->claimed = record->posted_as_seen = record->longest = 0;
  return *record;
}

}  // namespace

ReceiveQueue::ReceiveQueue(Domain& domain, std::uint32_t depth, std::uint32_t max_sge)
    : fabric_(Context::of(domain.context).process.fabric),
      record_(claim_queue(Context::of(domain.context))),
      domain_(domain.serial),
      depth_(depth),
      max_sge_(max_sge) {}

int ReceiveQueue::post(ibv_recv_wr* wr, ibv_recv_wr** bad) {
  const std::scoped_lock lock(lock_);
  std::uint64_t posted = record_.posted.load(std::memory_order_relaxed);
  int error = 0;
  for (; wr != nullptr; wr = wr->next, ++posted) {
    if (receives_.size() == depth_ || static_cast<std::uint32_t>(wr->num_sge) > max_sge_) {
      error = receives_.size() == depth_ ? ENOMEM : EINVAL;
      *bad = wr;
      break;
    }
    std::uint64_t length = 0;
    for (const ibv_sge& entry : std::span(wr->sg_list, static_cast<std::size_t>(wr->num_sge))) {
      entries_.push(entry);
      length += entry.length;
    }
    receives_.push({wr->wr_id, wr->num_sge});
    if (length > longest_) {
      record_.longest = longest_ = length;
    }
  }
  record_.posted.store(posted, std::memory_order_release);
  record_.doorbells.store(record_.doorbells.load(std::memory_order_relaxed) + 1,
                          std::memory_order_relaxed);
  return error;
}

ReceiveQueue::Filled ReceiveQueue::fill(Message& message) {
  const std::scoped_lock lock(lock_);
  const Receive receive = receives_.pop();
  ibv_wc_status status = IBV_WC_SUCCESS;
  std::uint32_t copied = 0;
  for (int count = 0; count < receive.num_sge; ++count) {
    const ibv_sge entry = entries_.pop();
    const std::uint32_t size = std::min(entry.length, message.length - copied);
    if (size == 0 || status != IBV_WC_SUCCESS) {
      continue;
    }
    if (std::byte* buffer = local_memory(fabric_, entry, domain_, IBV_ACCESS_LOCAL_WRITE)) {
      std::memcpy(buffer, message.bytes() + copied, size);
      copied += size;
    } else {
      status = IBV_WC_LOC_PROT_ERR;
    }
  }
  return {receive.wr_id,
          status == IBV_WC_SUCCESS && copied < message.length ? IBV_WC_LOC_LEN_ERR : status};
}

std::optional<std::uint64_t> ReceiveQueue::flush_one() {
  const std::scoped_lock lock(lock_);
  if (receives_.empty()) {
    return std::nullopt;
  }
  const Receive receive = receives_.pop();
  for (int count = 0; count < receive.num_sge; ++count) {
    entries_.pop();
  }
  return receive.wr_id;
}

bool claim_receive(ReceiveQueueRecord& queue) {
  std::uint64_t claimed = queue.claimed.load(std::memory_order_relaxed);
  do {
    if (claimed >= queue.posted_as_seen.load(std::memory_order_acquire)) {
      const std::uint64_t posted = queue.posted.load(std::memory_order_acquire);
      if (claimed >= posted) {
        return false;
      }
      queue.posted_as_seen.store(posted, std::memory_order_release);
    }
  } while (!queue.claimed.compare_exchange_weak(claimed, claimed + 1));
  return true;
}

STANDIN_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  const Context& context = Context::of(pd->context);
  const ibv_srq_attr& wanted = srq_init_attr->attr;
  if (context.card().max_srq_wr == 0) {
    return null_with(EOPNOTSUPP);
  }
  if (const int error = context.command("create_srq", 3); error != 0) {
    return null_with(error);
  }
  if (wanted.max_wr == 0 || wanted.max_wr > context.card().max_srq_wr ||
      wanted.max_sge > context.card().max_sge) {
    return null_with(EINVAL);
  }
  const std::size_t bytes = footprint_of_srq(wanted);
  if (!context.process.pin(bytes)) {
    return null_with(ENOMEM);
  }
  ++Domain::of(pd).users;
  return new SharedReceiveQueue{
      {.context = pd->context, .srq_context = srq_init_attr->srq_context, .pd = pd},
      {Domain::of(pd), wanted.max_wr, wanted.max_sge},
      bytes,
      0};
}

// Neither resizing nor the limit event is modelled, and a card may lack them too.
STANDIN_EXPORT int ibv_modify_srq(ibv_srq* /*srq*/, ibv_srq_attr* /*srq_attr*/,
                                  int /*srq_attr_mask*/) {
  return EOPNOTSUPP;
}

STANDIN_EXPORT int ibv_destroy_srq(ibv_srq* srq) {
  const Context& context = Context::of(srq->context);
  auto* own = static_cast<SharedReceiveQueue*>(srq);
  if (const int error = context.release("destroy_srq", 3); error != 0) {
    return error;
  }
  if (own->users != 0) {
    return EBUSY;
  }
  context.process.unpin(own->pinned_bytes);
  --Domain::of(srq->pd).users;
  delete own;
  return 0;
}

}  // namespace rpcrdma::standin
