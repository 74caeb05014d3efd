#include "lib/fabric/verbs/queue_pair.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "lib/fabric/verbs/diagnosis.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// A wr_id is the WR's index in the sequencer, and then a byte for its opcode. Receives need no
/// index.
constexpr unsigned kIndexShift = 8;
constexpr std::uint64_t kOpcodeMask = 0xff;
constexpr std::uint64_t kReceiveId = kOpcodeMask;
constexpr std::uint64_t kZeroWriteId =
    ~kOpcodeMask | static_cast<std::uint64_t>(Opcode::rdma_write);

/// rxe sets the kernel's value of IBV_WC_WITH_INV. In user space that bit is about checksums, which
/// a connected queue pair never reports.
constexpr unsigned kWithInvalidateOnRxe = 0x4;

/// A Send that is copied into its WR saves the card a fetch from memory. The first size holds most
/// NFS calls and replies. No verb tells a device's limit, so they are tried in turn.
constexpr std::array<std::uint32_t, 3> kInlineSizes{220, 64, 0};

ibv_sge to_ibv_sge(const Sge& sge) {
  return {reinterpret_cast<std::uintptr_t>(sge.data), sge.length, sge.lkey};
}

/// Providers return an errno value, its negation, or -1.
int errno_of(int status) { return status == -1 && errno != 0 ? errno : std::abs(status); }

}  // namespace

/// A WR chain that goes to the device with one ring of its doorbell.
class QueuePair::Batch {
 public:
  explicit Batch(std::uint32_t inline_size) : inline_size_(inline_size) {}

  std::size_t size() const { return size_; }

  /// A bind reads its window's present rkey as it is posted, so two binds of one window cannot
  /// share a batch.
  bool has_room_for(const WorkRequest& wr, const ibv_mw* window) const {
    const auto rebinds = [window](const ibv_send_wr& request) {
      return request.opcode == IBV_WR_BIND_MW && request.bind_mw.mw == window;
    };
    return size_ < kCapacity && (wr.opcode != Opcode::bind_mw ||
                                 std::ranges::none_of(std::span(requests_).first(size_), rebinds));
  }

  void add(const WorkRequest& wr, ibv_mw* window, CompletionSequencer::WrIndex wr_index) {
    ibv_send_wr& request = requests_[size_];
    request = {.wr_id = wr_index << kIndexShift | static_cast<std::uint64_t>(wr.opcode),
               .sg_list = entries_[size_].data(),
               .send_flags = IBV_SEND_SIGNALED};
    if (wr.opcode == Opcode::bind_mw) {
      const ibv_sge range = to_ibv_sge(wr.sg_list[0]);
      request.opcode = IBV_WR_BIND_MW;
      request.bind_mw = {window,
                         wr.window.rkey,
                         {static_cast<const VerbsRegion*>(wr.region)->handle(), range.addr,
                          range.length, remote_flags(wr.access)}};
    } else if (wr.opcode == Opcode::local_inv) {
      request.opcode = IBV_WR_LOCAL_INV;
      request.invalidate_rkey = wr.window.rkey;
    } else {
      describe_transfer(wr, request);
    }
    if (size_ > 0) {
      requests_[size_ - 1].next = &request;
    }
    ++size_;
  }

  PostResult post(ibv_qp* pair) {
    ibv_send_wr* bad_wr = requests_.data();
    const int status = size_ > 0 ? ::ibv_post_send(pair, requests_.data(), &bad_wr) : 0;
    PostResult outcome{.posted = size_, .error = errno_of(status)};
    // When only the doorbell fails, a provider names no bad WR: all of them are queued.
    if (status != 0 && bad_wr != nullptr) {
      outcome.posted = static_cast<std::size_t>(bad_wr - requests_.data());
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

  void describe_transfer(const WorkRequest& wr, ibv_send_wr& request) const {
    std::uint64_t length = 0;
    for (const Sge& sge : wr.sges()) {
      length += sge.length;
      if (sge.length > 0) {  // To some cards, 0 means 2 GiB.
        request.sg_list[request.num_sge++] = to_ibv_sge(sge);
      }
    }
    if (wr.opcode == Opcode::send) {
      request.opcode = IBV_WR_SEND;
    } else if (wr.opcode == Opcode::send_with_invalidate) {
      request.opcode = IBV_WR_SEND_WITH_INV;
      request.invalidate_rkey = wr.remote.rkey;
    } else {
      request.opcode = wr.opcode == Opcode::rdma_write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
      request.wr.rdma = {wr.remote.offset, wr.remote.rkey};
      return;
    }
    if (length > 0 && length <= inline_size_) {
      request.send_flags |= IBV_SEND_INLINE;
    }
  }

  std::uint32_t inline_size_;
  std::array<ibv_send_wr, kCapacity> requests_;
  std::array<std::array<ibv_sge, WorkRequest::kMaxSges>, kCapacity> entries_;
  std::size_t size_ = 0;
};

Result<std::unique_ptr<QueuePair>, Fault> QueuePair::create(rdma_cm_id& id,
                                                            std::shared_ptr<Device> device,
                                                            std::shared_ptr<VerbsDomain> domain,
                                                            QueueDepths depths,
                                                            std::uint32_t max_sges) {
  const std::string& name = device->name();
  std::unique_ptr<QueuePair> self(new QueuePair(std::move(device), std::move(domain), depths));
  self->channel_.reset(::ibv_create_comp_channel(id.verbs));
  if (!self->channel_ || !make_nonblocking(self->channel_->fd)) {
    return explain_verb(errno, "create a completion channel", name);
  }
  const auto handler_id = reinterpret_cast<HandlerId>(id.context);
  const auto vector = handler_id % static_cast<HandlerId>(std::max(id.verbs->num_comp_vectors, 1));
  const std::uint32_t sends = depths.send + kZeroWriteWrs;
  self->completions_.reset(::ibv_create_cq(id.verbs, static_cast<int>(sends + depths.receive),
                                           id.context, self->channel_.get(),
                                           static_cast<int>(vector)));
  if (!self->completions_ || !self->rearm()) {
    return explain_verb(errno, "create a completion queue", name);
  }
  if (const auto created = self->create_pair(id, max_sges); !created) {
    return created.error();
  }
  return self;
}

Result<void, Fault> QueuePair::create_pair(rdma_cm_id& id, std::uint32_t max_sges) {
  for (const std::uint32_t inline_size : kInlineSizes) {
    ibv_qp_init_attr wanted{.qp_context = id.context,
                            .send_cq = completions_.get(),
                            .recv_cq = completions_.get(),
                            .cap = {.max_send_wr = depths_.send + kZeroWriteWrs,
                                    .max_recv_wr = depths_.receive,
                                    .max_send_sge = max_sges,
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

Result<MemoryWindow, Fault> QueuePair::create_window() {
  OwnedMw window(::ibv_alloc_mw(domain_->handle(), IBV_MW_TYPE_2));
  if (!window) {
    Fault fault = explain_verb(errno, "create a memory window", domain_->device().name());
    fault.reason = Reason::registration;
    return fault;
  }
  const MemoryWindow created{static_cast<std::uint32_t>(windows_.size()), window->rkey};
  windows_.push_back(std::move(window));
  return created;
}

int QueuePair::post_receive(Sge sge) {
  if (receives_ == depths_.receive) {
    return ENOMEM;
  }
  ibv_sge entry = to_ibv_sge(sge);
  ibv_recv_wr request{.wr_id = kReceiveId, .sg_list = &entry, .num_sge = entry.length > 0 ? 1 : 0};
  ibv_recv_wr* bad_wr = nullptr;
  const int status = ::ibv_post_recv(pair_->qp, &request, &bad_wr);
  receives_ += status == 0 ? 1 : 0;
  return errno_of(status);
}

int QueuePair::post_error_for(const WorkRequest& wr) const {
  const bool binds = wr.opcode == Opcode::bind_mw;
  if (wr.num_sge > WorkRequest::kMaxSges ||
      (binds && (wr.window.index >= windows_.size() || wr.region == nullptr))) {
    return EINVAL;
  }
  return 0;
}

PostResult QueuePair::post(std::span<const WorkRequest> chain) {
  PostResult total;
  while (total.posted < chain.size() && total.error == 0) {
    Batch batch(inline_size_);
    int refusal = 0;
    for (const WorkRequest& wr : chain.subspan(total.posted)) {
      refusal =
          sequencer_.outstanding() + batch.size() < depths_.send ? post_error_for(wr) : ENOMEM;
      ibv_mw* window =
          refusal == 0 && wr.opcode == Opcode::bind_mw ? windows_[wr.window.index].get() : nullptr;
      if (refusal != 0 || !batch.has_room_for(wr, window)) {
        break;
      }
      batch.add(wr, window, sequencer_.next_index() + batch.size());
    }
    const PostResult outcome = batch.post(pair_->qp);
    for (std::size_t count = 0; count < outcome.posted; ++count) {
      sequencer_.open();
    }
    if (outcome.error != 0 && outcome.posted == batch.size()) {
      doorbell_error_ = outcome.error;
    }
    total = {total.posted + outcome.posted, outcome.error != 0 ? outcome.error : refusal};
  }
  return total;
}

void QueuePair::post_zero_write() {
  ibv_send_wr request{
      .wr_id = kZeroWriteId, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* bad_wr = nullptr;
  zero_write_outstanding_ =
      zero_write_outstanding_ || ::ibv_post_send(pair_->qp, &request, &bad_wr) == 0;
}

bool QueuePair::take_cq_event() {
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
    if (completion.wr_id == kZeroWriteId) {
      zero_write_outstanding_ = false;
    } else {
      sequencer_.finish(completion.wr_id >> kIndexShift);
    }
  }
  return sequencer_.collect();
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

ReceiveCompletion QueuePair::receive_completion_of(const ibv_wc& completion) {
  const bool invalidated = (completion.wc_flags & (IBV_WC_WITH_INV | kWithInvalidateOnRxe)) != 0;
  return {completion.byte_len, invalidated, invalidated ? completion.invalidated_rkey : 0};
}

}  // namespace rpcrdma::fabric::verbs
