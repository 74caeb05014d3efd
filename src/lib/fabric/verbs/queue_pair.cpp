#include "lib/fabric/verbs/queue_pair.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "lib/fabric/verbs/diagnosis.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// A Send that is copied into its WR saves the card a fetch from memory. The first size holds most
/// NFS calls and replies. No verb tells a device's limit, so they are tried in turn.
constexpr std::array<std::uint32_t, 4> kInlineSizes{220, 96, 48, 0};

/// A zero-length Write needs no key, but Chelsio cards end the connection at key 0.
constexpr std::uint32_t kEmptyWriteRkey = 1;

}  // namespace

/// A WR chain that goes to the device with one ring of its doorbell.
///
/// Few WRs are signalled: the last, each Read and invalidation, and for each Write either itself or
/// the Send just after it, since their completions free much memory and show progress.
class QueuePair::Batch {
 public:
  Batch(const Device& device, std::uint32_t inline_size, std::uint32_t owner)
      : inline_size_(device.uses(Feature::inline_send) ? inline_size : 0),
        owner_(owner),
        may_skip_signals_(device.uses(Feature::unsignalled_send)),
        may_invalidate_(device.uses(Feature::send_with_invalidate)) {}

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
    request = {.next = &request + 1, .send_flags = IBV_SEND_SIGNALED};
    Opcode opcode = wr.opcode;
    if (opcode == Opcode::bind_mw) {
      const ibv_sge range = to_ibv_sge(wr.sg_list[0]);
      request.opcode = IBV_WR_BIND_MW;
      request.bind_mw = {window,
                         wr.window.rkey,
                         {static_cast<const VerbsRegion*>(wr.region)->handle(), range.addr,
                          range.length, remote_flags(wr.access)}};
    } else if (opcode == Opcode::local_inv) {
      request.opcode = IBV_WR_LOCAL_INV;
      request.invalidate_rkey = wr.window.rkey;
    } else {
      // After a plain Send, the peer invalidates for itself.
      opcode = opcode == Opcode::send_with_invalidate && !may_invalidate_ ? Opcode::send : opcode;
      describe_transfer(wr, opcode, request);
    }
    const bool is_send = opcode == Opcode::send || opcode == Opcode::send_with_invalidate;
    const bool covers_previous =
        may_skip_signals_ &&
        (follows_write_ ? is_send : follows_skippable_ && opcode != Opcode::rdma_read);
    unsignalled_ = covers_previous ? unsignalled_ + 1 : 0;
    if (covers_previous) {
      requests_[size_ - 1].send_flags &= ~unsigned{IBV_SEND_SIGNALED};
    }
    follows_skippable_ = opcode == Opcode::bind_mw || (is_send && !follows_write_);
    follows_write_ = opcode == Opcode::rdma_write;
    request.wr_id = WrId{.opcode = static_cast<unsigned>(opcode) & 7U,
                         .is_inline = (request.send_flags & IBV_SEND_INLINE) != 0,
                         .is_empty = request.num_sge == 0,
                         .unsignalled_before = unsignalled_ & 127U,
                         .index = wr_index & WrId::kIndexMask,
                         .owner = owner_ & WrId::kOwnerMask}
                        .encoded();
    ++size_;
  }

  PostResult post(ibv_qp* pair, Trouble& trouble) {
    if (size_ == 0) {
      return {};
    }
    requests_[size_ - 1].next = nullptr;
    PostResult outcome = post_from(0, pair);
    if (outcome.posted < size_ && requests_[outcome.posted].opcode == IBV_WR_SEND_WITH_INV) {
      for (ibv_send_wr& request : std::span(requests_).first(size_)) {
        request.opcode = request.opcode == IBV_WR_SEND_WITH_INV ? IBV_WR_SEND : request.opcode;
      }
      const PostResult first = std::exchange(outcome, post_from(outcome.posted, pair));
      trouble.invalidate_error = outcome.posted > first.posted ? first.error : 0;
    }
    if (outcome.posted < size_ && (requests_[outcome.posted].send_flags & IBV_SEND_INLINE) != 0) {
      // A provider may take less inline than it said that it would.
      for (ibv_send_wr& request : std::span(requests_).first(size_)) {
        request.send_flags &= ~unsigned{IBV_SEND_INLINE};
      }
      const PostResult first = std::exchange(outcome, post_from(outcome.posted, pair));
      trouble.inline_error = outcome.posted > first.posted ? first.error : 0;
    }
    for (const ibv_send_wr& request : std::span(requests_).first(outcome.posted)) {
      if (request.opcode == IBV_WR_BIND_MW) {
        request.bind_mw.mw->rkey = request.bind_mw.rkey;  // The library leaves this to us.
      }
    }
    if (outcome.posted == size_) {
      trouble.doorbell_error = outcome.error;
    } else if (WrId::from(requests_[outcome.posted].wr_id).unsignalled_before > 0) {
      trouble.unsignalled_error = outcome.error;
    }
    return outcome;
  }

 private:
  static constexpr std::size_t kCapacity = 32;

  PostResult post_from(std::size_t first, ibv_qp* pair) {
    ibv_send_wr* bad_wr = &requests_[first];
    const int status = ::ibv_post_send(pair, &requests_[first], &bad_wr);
    // When only the doorbell fails, a provider names no bad WR: all of them are queued.
    const bool took_all = status == 0 || bad_wr == nullptr;
    return {took_all ? size_ : static_cast<std::size_t>(bad_wr - requests_.data()),
            errno_of(status)};
  }

  void describe_transfer(const WorkRequest& wr, Opcode opcode, ibv_send_wr& request) {
    std::uint64_t length = 0;
    std::size_t count = 0;
    for (const Sge& sge : wr.sges()) {
      length += sge.length;
      if (sge.length > 0) {  // To some cards, 0 means 2 GiB.
        entries_[size_][count++] = to_ibv_sge(sge);
      }
    }
    // irdma reads the first entry of any list that is not null, whatever its length.
    request.sg_list = count > 0 ? entries_[size_].data() : nullptr;
    request.num_sge = static_cast<int>(count);
    if (opcode == Opcode::send) {
      request.opcode = IBV_WR_SEND;
    } else if (opcode == Opcode::send_with_invalidate) {
      request.opcode = IBV_WR_SEND_WITH_INV;
      request.invalidate_rkey = wr.remote.rkey;
    } else {
      request.opcode = opcode == Opcode::rdma_write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
      request.wr.rdma = {wr.remote.offset,
                         length == 0 && wr.remote.rkey == 0 ? kEmptyWriteRkey : wr.remote.rkey};
      return;
    }
    if (length > 0 && length <= inline_size_) {
      request.send_flags |= IBV_SEND_INLINE;
    }
  }

  std::uint32_t inline_size_;
  std::uint32_t owner_;
  bool may_skip_signals_;
  bool may_invalidate_;
  bool follows_write_ = false;
  bool follows_skippable_ = false;
  unsigned unsignalled_ = 0;  ///< How many WRs just before the last are unsignalled.
  std::array<ibv_send_wr, kCapacity> requests_;
  std::array<std::array<ibv_sge, WorkRequest::kMaxSges>, kCapacity> entries_;
  std::size_t size_ = 0;
};

Result<std::unique_ptr<QueuePair>, Fault> QueuePair::create(Config config) {
  std::unique_ptr<QueuePair> self(new QueuePair(std::move(config)));
  const Config& wanted = self->config_;
  const Result<ibv_pd*, Fault> domain = wanted.domain->handle();
  if (!domain) {
    return domain.error();
  }
  const Result<ibv_srq*, Fault> shared = wanted.shared ? wanted.shared->handle() : nullptr;
  if (!shared) {
    return shared.error();
  }
  const auto queue = wanted.completions->reserve(self->completion_entries(), wanted.shared.get());
  if (!queue) {
    return queue.error();
  }
  self->completion_queue_ = *queue;
  if (const auto created = self->create_pair(*domain, *shared); !created) {
    return created.error();
  }
  return self;
}

QueuePair::~QueuePair() {
  windows_.clear();  // On rxe a bound window keeps its queue pair from being destroyed.
  pair_.reset();
  if (completion_queue_ != nullptr) {
    config_.completions->unreserve(*completion_queue_, completion_entries());
  }
}

std::size_t QueuePair::completion_entries() const {
  return std::size_t{config_.depths.send} + kNudgeWrs +
         (config_.shared ? 0 : config_.depths.receive);
}

Result<void, Fault> QueuePair::create_pair(ibv_pd* domain, ibv_srq* shared) {
  Device& device = config_.domain->device();
  const std::optional<std::uint32_t> known = device.working_inline_size();
  int number = 0;
  for (const std::uint32_t inline_size : kInlineSizes) {
    if (inline_size > known.value_or(inline_size)) {
      continue;
    }
    ibv_qp_init_attr wanted{.qp_context = reinterpret_cast<void*>(config_.handler_id),
                            .send_cq = completion_queue_->handle.get(),
                            .recv_cq = completion_queue_->handle.get(),
                            .srq = shared,
                            .cap = {.max_send_wr = config_.depths.send + kNudgeWrs,
                                    .max_recv_wr = shared != nullptr ? 0 : config_.depths.receive,
                                    .max_send_sge = config_.max_sges,
                                    .max_recv_sge = shared != nullptr ? 0U : 1U,
                                    .max_inline_data = inline_size},
                            .qp_type = IBV_QPT_RC};
    pair_.reset(::ibv_create_qp(domain, &wanted));
    if (pair_) {
      // hns lowers the size without an error, and other providers raise it.
      inline_size_ = std::min(inline_size, wanted.cap.max_inline_data);
      if (number != ENOMEM) {
        device.note_inline_size(inline_size);
      }
      return {};
    }
    number = errno;
    if (number == ENOMEM) {
      config_.domain->commands().finish_releases();
    } else if (known) {
      break;
    }
  }
  return explain_verb(number, "create a queue pair", device.name());
}

int QueuePair::allocate_window() {
  OwnedMw window(::ibv_alloc_mw(pair_->pd, IBV_MW_TYPE_2));
  if (!window) {
    return errno != 0 ? errno : EIO;
  }
  windows_.push_back(std::move(window));
  return 0;
}

void QueuePair::stock_windows() {
  while (windows_.size() < config_.depths.windows && allocate_window() == 0) {
  }
}

Result<MemoryWindow, Fault> QueuePair::create_window() {
  if (const int number = windows_in_use_ < windows_.size() ? 0 : allocate_window(); number != 0) {
    Fault fault = explain_verb(number, "create a memory window", config_.domain->device().name());
    fault.reason = Reason::registration;
    return fault;
  }
  const std::uint32_t index = windows_in_use_++;
  return MemoryWindow{index, windows_[index]->rkey};
}

// Providers round depths up, and the surplus could overrun the completion queue.
int QueuePair::add_receive(Sge sge) {
  if (receives_ == config_.depths.receive) {
    return ENOMEM;
  }
  ++receives_;
  receive_batch_.add(sge, {.kind = WrId::receive, .owner = owner_ & WrId::kOwnerMask});
  return receive_batch_.is_full() ? flush_receives() : 0;
}

int QueuePair::flush_receives() {
  const auto verb = [this](ibv_recv_wr* wrs, ibv_recv_wr** bad_wr) {
    return ::ibv_post_recv(pair_.get(), wrs, bad_wr);
  };
  return receive_batch_.empty() ? 0 : receive_batch_.post(verb).error;
}

int QueuePair::post_error_for(const WorkRequest& wr) const {
  const bool binds = wr.opcode == Opcode::bind_mw;
  if (wr.num_sge > WorkRequest::kMaxSges ||
      (binds && (wr.window.index >= windows_in_use_ || wr.region == nullptr))) {
    return EINVAL;
  }
  return 0;
}

PostResult QueuePair::post(std::span<const WorkRequest> chain, Trouble& trouble) {
  PostResult total;
  while (total.posted < chain.size() && total.error == 0) {
    Batch batch(config_.domain->device(), trouble.inline_error != 0 ? 0 : inline_size_, owner_);
    const std::size_t room = config_.depths.send - sequencer_.outstanding();
    const CompletionSequencer::WrIndex first = sequencer_.next_index();
    int refusal = 0;
    for (const WorkRequest& wr : chain.subspan(total.posted)) {
      refusal = batch.size() < room ? post_error_for(wr) : ENOMEM;
      ibv_mw* window =
          refusal == 0 && wr.opcode == Opcode::bind_mw ? windows_[wr.window.index].get() : nullptr;
      if (refusal != 0 || !batch.has_room_for(wr, window)) {
        break;
      }
      batch.add(wr, window, first + batch.size());
    }
    const PostResult outcome = batch.post(pair_.get(), trouble);
    for (std::size_t count = 0; count < outcome.posted; ++count) {
      sequencer_.open();
    }
    total = {total.posted + outcome.posted, outcome.error != 0 ? outcome.error : refusal};
  }
  return total;
}

void QueuePair::post_nudge() {
  ibv_send_wr request{.wr_id = WrId{.kind = WrId::nudge,
                                    .opcode = static_cast<unsigned>(Opcode::rdma_write),
                                    .owner = owner_ & WrId::kOwnerMask}
                                   .encoded(),
                      .opcode = IBV_WR_RDMA_WRITE,
                      .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma.rkey = kEmptyWriteRkey;
  ibv_send_wr* bad_wr = nullptr;
  nudge_outstanding_ = nudge_outstanding_ || ::ibv_post_send(pair_.get(), &request, &bad_wr) == 0;
}

std::size_t QueuePair::retire(WrId id) {
  if (id.kind == WrId::nudge) {
    nudge_outstanding_ = false;
    return 0;
  }
  const CompletionSequencer::WrIndex next = sequencer_.next_index();
  const CompletionSequencer::WrIndex last = next - ((next - id.index) & WrId::kIndexMask);
  for (auto index = last - id.unsignalled_before; index <= last; ++index) {
    sequencer_.finish(index);
  }
  return sequencer_.collect();
}

int QueuePair::move_to(ibv_qp_state state) {
  ibv_qp_attr change{.qp_state = state};
  return errno_of(::ibv_modify_qp(pair_.get(), &change, IBV_QP_STATE));
}

}  // namespace rpcrdma::fabric::verbs
