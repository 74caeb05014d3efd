#include "lib/fabric/verbs/queue_pair.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "lib/fabric/verbs/diagnosis.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// A request's id is its ticket, and then a byte for its opcode. Receives need no ticket.
constexpr unsigned kTicketShift = 8;
constexpr std::uint64_t kOpcodeMask = 0xff;
constexpr std::uint64_t kReceiveId = kOpcodeMask;
constexpr std::uint64_t kNudgeId = ~kOpcodeMask | static_cast<std::uint64_t>(Opcode::write);

/// rxe sets the kernel's value of IBV_WC_WITH_INV. In user space that bit is about checksums, which
/// a connected queue pair never reports.
constexpr unsigned kWithInvalidateOnRxe = 0x4;

/// A Send that is copied into its request saves the card a fetch from memory. The first size holds
/// most NFS calls and replies. No verb tells a device's limit, so they are tried in turn.
constexpr std::array<std::uint32_t, 3> kInlineSizes{220, 64, 0};

ibv_sge to_entry(const LocalSegment& segment) {
  return {reinterpret_cast<std::uintptr_t>(segment.data), segment.length, segment.key};
}

/// Providers return an errno value, its negation, or -1.
int errno_of(int status) { return status == -1 && errno != 0 ? errno : std::abs(status); }

}  // namespace

/// Requests that go to the device with one ring of its doorbell.
class QueuePair::Batch {
 public:
  explicit Batch(std::uint32_t inline_size) : inline_size_(inline_size) {}

  std::size_t size() const { return size_; }

  /// A bind reads its window's present key as it is posted, so each needs the last one done.
  bool has_room_for(const Work& work, const ibv_mw* window) const {
    const auto rebinds = [window](const ibv_send_wr& request) {
      return request.opcode == IBV_WR_BIND_MW && request.bind_mw.mw == window;
    };
    return size_ < kCapacity && (work.opcode != Opcode::bind ||
                                 std::ranges::none_of(std::span(requests_).first(size_), rebinds));
  }

  void add(const Work& work, ibv_mw* window, WorkLedger::Ticket ticket) {
    ibv_send_wr& request = requests_[size_];
    request = {.wr_id = ticket << kTicketShift | static_cast<std::uint64_t>(work.opcode),
               .sg_list = entries_[size_].data(),
               .send_flags = IBV_SEND_SIGNALED};
    if (work.opcode == Opcode::bind) {
      const ibv_sge range = to_entry(work.local[0]);
      request.opcode = IBV_WR_BIND_MW;
      request.bind_mw = {window,
                         work.window.key,
                         {static_cast<const VerbsRegion*>(work.region)->handle(), range.addr,
                          range.length, remote_flags(work.access)}};
    } else if (work.opcode == Opcode::invalidate) {
      request.opcode = IBV_WR_LOCAL_INV;
      request.invalidate_rkey = work.window.key;
    } else {
      describe_transfer(work, request);
    }
    if (size_ > 0) {
      requests_[size_ - 1].next = &request;
    }
    ++size_;
  }

  PostOutcome post(ibv_qp* pair) {
    ibv_send_wr* refused = requests_.data();
    const int status = size_ > 0 ? ::ibv_post_send(pair, requests_.data(), &refused) : 0;
    PostOutcome outcome{.posted = size_, .error = errno_of(status)};
    // When only the doorbell fails, a provider names no request: all of them are queued.
    if (status != 0 && refused != nullptr) {
      outcome.posted = static_cast<std::size_t>(refused - requests_.data());
    }
    for (const ibv_send_wr& request : std::span(requests_).first(outcome.posted)) {
      if (request.opcode == IBV_WR_BIND_MW) {
        request.bind_mw.mw->rkey = request.bind_mw.rkey;  // The library leaves this to us.
      }
    }
    return outcome;
  }

 private:
  static constexpr std::size_t kCapacity = 32;

  void describe_transfer(const Work& work, ibv_send_wr& request) const {
    std::uint64_t length = 0;
    for (const LocalSegment& segment : work.segments()) {
      length += segment.length;
      if (segment.length > 0) {  // To some cards, 0 means 2 GiB.
        request.sg_list[request.num_sge++] = to_entry(segment);
      }
    }
    if (work.opcode == Opcode::send) {
      request.opcode = IBV_WR_SEND;
    } else if (work.opcode == Opcode::send_with_invalidate) {
      request.opcode = IBV_WR_SEND_WITH_INV;
      request.invalidate_rkey = work.remote.key;
    } else {
      request.opcode = work.opcode == Opcode::write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
      request.wr.rdma = {work.remote.offset, work.remote.key};
      return;
    }
    if (length > 0 && length <= inline_size_) {
      request.send_flags |= IBV_SEND_INLINE;
    }
  }

  std::uint32_t inline_size_;
  std::array<ibv_send_wr, kCapacity> requests_;
  std::array<std::array<ibv_sge, Work::kMaxSegments>, kCapacity> entries_;
  std::size_t size_ = 0;
};

Result<std::unique_ptr<QueuePair>, Fault> QueuePair::create(rdma_cm_id& id,
                                                            std::shared_ptr<Device> device,
                                                            std::shared_ptr<VerbsDomain> domain,
                                                            QueueDepths depths,
                                                            std::uint32_t max_segments) {
  const std::string& name = device->name();
  std::unique_ptr<QueuePair> self(new QueuePair(std::move(device), std::move(domain), depths));
  self->channel_.reset(::ibv_create_comp_channel(id.verbs));
  if (!self->channel_ || !make_nonblocking(self->channel_->fd)) {
    return explain_verb(errno, "create a completion channel", name);
  }
  const auto token = reinterpret_cast<Token>(id.context);
  const auto vector = token % static_cast<Token>(std::max(id.verbs->num_comp_vectors, 1));
  const std::uint32_t sends = depths.send + kNudgeSlots;
  self->completions_.reset(::ibv_create_cq(id.verbs, static_cast<int>(sends + depths.receive),
                                           id.context, self->channel_.get(),
                                           static_cast<int>(vector)));
  if (!self->completions_ || !self->rearm()) {
    return explain_verb(errno, "create a completion queue", name);
  }
  if (const auto created = self->create_pair(id, max_segments); !created) {
    return created.error();
  }
  return self;
}

Result<void, Fault> QueuePair::create_pair(rdma_cm_id& id, std::uint32_t max_segments) {
  for (const std::uint32_t inline_size : kInlineSizes) {
    ibv_qp_init_attr wanted{.qp_context = id.context,
                            .send_cq = completions_.get(),
                            .recv_cq = completions_.get(),
                            .cap = {.max_send_wr = depths_.send + kNudgeSlots,
                                    .max_recv_wr = depths_.receive,
                                    .max_send_sge = max_segments,
                                    .max_recv_sge = 1,
                                    .max_inline_data = inline_size},
                            .qp_type = IBV_QPT_RC,
                            .sq_sig_all = 1};
    if (::rdma_create_qp(&id, domain_->handle(), &wanted) == 0) {
      pair_.reset(&id);
      inline_size_ = inline_size;
      return {};
    }
  }
  const int number = errno;
  return explain_verb(number, "create a queue pair", domain_->device().name());
}

Result<Window, Fault> QueuePair::create_window() {
  OwnedWindow window(::ibv_alloc_mw(domain_->handle(), IBV_MW_TYPE_2));
  if (!window) {
    Fault fault = explain_verb(errno, "create a memory window", domain_->device().name());
    fault.reason = Reason::registration;
    return fault;
  }
  const Window created{static_cast<std::uint32_t>(windows_.size()), window->rkey};
  windows_.push_back(std::move(window));
  return created;
}

int QueuePair::post_receive(LocalSegment segment) {
  if (receives_ == depths_.receive) {
    return ENOMEM;
  }
  ibv_sge entry = to_entry(segment);
  ibv_recv_wr request{.wr_id = kReceiveId, .sg_list = &entry, .num_sge = entry.length > 0 ? 1 : 0};
  ibv_recv_wr* refused = nullptr;
  const int status = ::ibv_post_recv(pair_->qp, &request, &refused);
  receives_ += status == 0 ? 1 : 0;
  return errno_of(status);
}

int QueuePair::refusal_of(const Work& work) const {
  const bool binds = work.opcode == Opcode::bind;
  if (work.local_count > Work::kMaxSegments ||
      (binds && (work.window.index >= windows_.size() || work.region == nullptr))) {
    return EINVAL;
  }
  return 0;
}

PostOutcome QueuePair::post(std::span<const Work> chain) {
  PostOutcome total;
  while (total.posted < chain.size() && total.error == 0) {
    Batch batch(inline_size_);
    int refusal = 0;
    for (const Work& work : chain.subspan(total.posted)) {
      refusal = ledger_.outstanding() + batch.size() < depths_.send ? refusal_of(work) : ENOMEM;
      ibv_mw* window =
          refusal == 0 && work.opcode == Opcode::bind ? windows_[work.window.index].get() : nullptr;
      if (refusal != 0 || !batch.has_room_for(work, window)) {
        break;
      }
      batch.add(work, window, ledger_.next_ticket() + batch.size());
    }
    const PostOutcome outcome = batch.post(pair_->qp);
    for (std::size_t count = 0; count < outcome.posted; ++count) {
      ledger_.open();
    }
    if (outcome.error != 0 && outcome.posted == batch.size()) {
      doorbell_error_ = outcome.error;
    }
    total = {total.posted + outcome.posted, outcome.error != 0 ? outcome.error : refusal};
  }
  return total;
}

void QueuePair::nudge() {
  ibv_send_wr request{
      .wr_id = kNudgeId, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* refused = nullptr;
  nudging_ = nudging_ || ::ibv_post_send(pair_->qp, &request, &refused) == 0;
}

bool QueuePair::take_notice() {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (::ibv_get_cq_event(channel_.get(), &queue, &context) != 0) {
    return errno == EAGAIN || errno == EINTR;
  }
  ::ibv_ack_cq_events(queue, 1);
  return true;
}

bool QueuePair::rearm() { return ::ibv_req_notify_cq(completions_.get(), 0) == 0; }

std::optional<std::span<const ibv_wc>> QueuePair::poll(std::span<ibv_wc> room) {
  const int count = ::ibv_poll_cq(completions_.get(), static_cast<int>(room.size()), room.data());
  if (count < 0) {
    return std::nullopt;
  }
  const std::span<const ibv_wc> filled = room.first(static_cast<std::size_t>(count));
  for (const ibv_wc& completion : filled) {
    receives_ -= completion.wr_id == kReceiveId ? 1 : 0;
  }
  return filled;
}

std::size_t QueuePair::retire(std::span<const ibv_wc> completions) {
  for (const ibv_wc& completion : completions) {
    if (completion.wr_id == kNudgeId) {
      nudging_ = false;
    } else {
      ledger_.finish(completion.wr_id >> kTicketShift);
    }
  }
  return ledger_.collect();
}

void QueuePair::halt() {
  ibv_qp_attr change{.qp_state = IBV_QPS_ERR};
  ::ibv_modify_qp(pair_->qp, &change, IBV_QP_STATE);
}

std::optional<Opcode> QueuePair::opcode_of(const ibv_wc& completion) {
  if (completion.wr_id == kReceiveId) {
    return std::nullopt;
  }
  return static_cast<Opcode>(completion.wr_id & kOpcodeMask);
}

Arrival QueuePair::arrival_of(const ibv_wc& completion) {
  const bool invalidated = (completion.wc_flags & (IBV_WC_WITH_INV | kWithInvalidateOnRxe)) != 0;
  return {completion.byte_len, invalidated, invalidated ? completion.invalidated_rkey : 0};
}

}  // namespace rpcrdma::fabric::verbs
