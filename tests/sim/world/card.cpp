#include "world/card.hpp"

#include <algorithm>
#include <cerrno>
#include <deque>

namespace rpcrdma::sim {
namespace {

using fabric::is_mw_operation;
using fabric::Opcode;

struct CardDomain final : fabric::ProtectionDomain, std::enable_shared_from_this<CardDomain> {
  CardDomain(Card& owner, Scheduler& its_loop, std::shared_ptr<fabric::ProtectionDomain> wrapped)
      : card(owner), loop(its_loop), real(std::move(wrapped)) {}

  Result<std::unique_ptr<fabric::MemoryRegion>, Fault> register_memory(
      std::span<std::byte> memory, fabric::AccessFlags access) override;

  bool is_slow() const override { return card.has_slow_commands; }

  void run_command(Purpose purpose, Task work, Task on_done) override {
    if (!is_slow()) {
      return ProtectionDomain::run_command(purpose, std::move(work), std::move(on_done));
    }
    loop.post([first = std::move(work), then = std::move(on_done)] {
      first();
      then();
    });
  }

  Card& card;
  Scheduler& loop;
  std::shared_ptr<fabric::ProtectionDomain> real;
  std::map<std::uint32_t, fabric::AccessFlags> rights;  ///< By local key.
};

struct CardRegion final : fabric::MemoryRegion {
  CardRegion(std::shared_ptr<CardDomain> owner, std::unique_ptr<fabric::MemoryRegion> wrapped,
             std::size_t length)
      : domain(std::move(owner)), real(std::move(wrapped)), size(length) {
    ++domain->card.registrations;
    ++domain->card.regions_alive;
    domain->card.bytes_locked += size;
  }
  ~CardRegion() override {
    domain->rights.erase(real->lkey());
    --domain->card.regions_alive;
    domain->card.bytes_locked -= size;
  }

  std::uint32_t lkey() const override { return real->lkey(); }
  std::uint32_t rkey() const override { return real->rkey(); }

  std::shared_ptr<CardDomain> domain;
  std::unique_ptr<fabric::MemoryRegion> real;
  std::size_t size;
};

Result<std::unique_ptr<fabric::MemoryRegion>, Fault> CardDomain::register_memory(
    std::span<std::byte> memory, fabric::AccessFlags access) {
  int error = card.refuse_registration ? card.refuse_registration(memory.size()) : 0;
  if (card.regions_alive >= card.profile.regions ||
      memory.size() > card.lockable_bytes - card.bytes_locked) {
    error = ENOMEM;
  }
  if (error != 0) {
    ++card.refusals;
    return Fault{Reason::local_error, error, "the card refuses to register memory"};
  }
  auto region = real->register_memory(memory, access);
  if (!region) {
    return region.error();
  }
  rights[(*region)->lkey()] = access;
  return std::unique_ptr<fabric::MemoryRegion>(
      std::make_unique<CardRegion>(shared_from_this(), std::move(*region), memory.size()));
}

class CardEndpoint final : public fabric::Endpoint, private fabric::EndpointObserver {
 public:
  CardEndpoint(Card& card, Scheduler& scheduler, std::unique_ptr<fabric::Endpoint> real, bool mute)
      : card_(card),
        scheduler_(scheduler),
        mute_(mute),
        failure_(scheduler),
        real_(std::move(real)) {}

  void observe(fabric::EndpointObserver& observer) override {
    observer_ = &observer;
    real_->observe(*this);
  }

  const fabric::DeviceInfo& device() const override;

  Result<std::shared_ptr<fabric::ProtectionDomain>, Fault> create_domain() override {
    auto domain = real_->create_domain();
    if (!domain) {
      return domain.error();
    }
    return std::shared_ptr<fabric::ProtectionDomain>(
        std::make_shared<CardDomain>(card_, scheduler_, *domain));
  }

  bool can_use(const fabric::ProtectionDomain& domain) const override {
    return real_->can_use(*static_cast<const CardDomain&>(domain).real);
  }

  Result<void, Fault> open_queues(std::shared_ptr<fabric::ProtectionDomain> domain,
                                  fabric::QueueDepths depths) override {
    require(std::max(depths.send, depths.receive) <= device().max_queue_depth, "queue depth");
    depths_ = depths;
    domain_ = std::static_pointer_cast<CardDomain>(domain);
    return real_->open_queues(domain_->real, depths);
  }

  Result<void, Fault> establish(const fabric::ConnectionParams& offer) override {
    require(offer.ird <= device().max_ird && offer.ord <= device().max_ord, "Read depth offered");
    return real_->establish(offer);
  }

  Result<fabric::MemoryWindow, Fault> create_window() override {
    if (windows_ == card_.profile.windows) {
      return Fault{Reason::registration, ENOMEM, "the card has no more windows"};
    }
    ++windows_;
    return real_->create_window();
  }

  int post_receive(fabric::Sge segment) override {
    require(++receives_ <= depths_.receive, "receive queue");
    return real_->post_receive(segment);
  }

  fabric::PostResult post(std::span<const fabric::WorkRequest> chain) override;

  void close(fabric::CloseMode mode) override {
    failure_.cancel();
    real_->close(mode);
  }

  const fabric::ConnectionParams& negotiated() const override { return real_->negotiated(); }
  std::optional<std::uint64_t> bytes_moved() const override {
    return card_.shows_only_completions ? std::nullopt : real_->bytes_moved();
  }
  std::unique_ptr<fabric::DetachedConnection> detach() override { return real_->detach(); }
  Address local() const override { return real_->local(); }
  Address peer() const override { return real_->peer(); }

 private:
  void on_routed() override {
    if (!mute_) {
      observer_->on_routed();
    }
  }
  void on_established() override { observer_->on_established(); }
  void on_received(fabric::ReceiveCompletion wc) override {
    --receives_;
    observer_->on_received(wc);
  }
  void on_completed(std::size_t count) override {
    outstanding_.erase(outstanding_.begin(),
                       outstanding_.begin() + static_cast<std::ptrdiff_t>(count));
    observer_->on_completed(count);
  }
  void on_failed(Fault fault) override {
    if (!mute_) {
      observer_->on_failed(std::move(fault));
    }
  }

  void require(bool holds, const char* limit) {
    if (!holds) {
      card_.violations.push_back(std::string("overstepped the card's ") + limit);
    }
  }
  void check_limits(const fabric::WorkRequest& wr);
  int refusal(const fabric::WorkRequest& wr) const;
  void complete_in_error(Opcode opcode);

  Card& card_;
  Scheduler& scheduler_;
  bool mute_;
  bool stuck_ = false;
  fabric::EndpointObserver* observer_ = nullptr;
  mutable std::optional<fabric::DeviceInfo> device_;
  std::shared_ptr<CardDomain> domain_;
  fabric::QueueDepths depths_;
  std::deque<Opcode> outstanding_;
  std::uint32_t receives_ = 0;
  std::uint32_t windows_ = 0;
  Timer failure_;
  std::unique_ptr<fabric::Endpoint> real_;
};

const fabric::DeviceInfo& CardEndpoint::device() const {
  if (!device_) {
    const Profile& limits = card_.profile;
    fabric::DeviceInfo& info = device_.emplace(real_->device());
    info.max_queue_depth = std::min(info.max_queue_depth, limits.queue_depth);
    info.max_send_sge = std::min(info.max_send_sge, limits.send_sge);
    info.max_read_sge = std::min(info.max_read_sge, limits.read_sge);
    info.max_transfer_size = std::min(info.max_transfer_size, limits.transfer_size);
    info.max_ird = std::min(info.max_ird, limits.read_depth);
    info.max_ord = std::min(info.max_ord, limits.read_depth);
    info.has_memory_windows &= limits.windows > 0;
    info.has_send_with_invalidate &= limits.send_with_invalidate;
    info.read_sink_needs_remote_write |= limits.read_sink_needs_remote_write;
    info.repeats_mw_operations |= limits.repeats_mw_operations;
    info.windows_are_unsafe = false;  // Soft-RoCE stands in for a card, and the peer is ours.
    info.lockable_bytes = std::min(info.lockable_bytes, card_.lockable_bytes);
  }
  return *device_;
}

void CardEndpoint::check_limits(const fabric::WorkRequest& wr) {
  const fabric::DeviceInfo& info = device();
  require(outstanding_.size() < depths_.send, "send queue");
  if (wr.opcode == Opcode::rdma_read) {
    require(std::ranges::count(outstanding_, Opcode::rdma_read) < negotiated().ord, "Read depth");
    require(wr.num_sge <= info.max_read_sge, "scatter entries of a Read");
    for (const fabric::Sge& sink : wr.sges()) {
      require(!info.read_sink_needs_remote_write || domain_->rights[sink.lkey].remote_write,
              "need for remote write on a Read's sink");
    }
  }
  require(wr.num_sge <= info.max_send_sge || wr.opcode == Opcode::rdma_read, "scatter entries");
  require(wr.remote.length <= info.max_transfer_size, "transfer size");
  require(wr.opcode != Opcode::send_with_invalidate || info.has_send_with_invalidate,
          "lack of Send With Invalidate");
  require(!info.repeats_mw_operations || !is_mw_operation(wr.opcode) ||
              std::ranges::all_of(outstanding_, is_mw_operation),
          "rule that no window work stands behind a transfer");
}

int CardEndpoint::refusal(const fabric::WorkRequest& wr) const {
  if (wr.opcode == Opcode::bind_mw && card_.profile.refuses_binds) {
    return EINVAL;
  }
  if (wr.opcode == Opcode::rdma_read && card_.profile.refuses_reads) {
    return ENOMEM;
  }
  return card_.refuse_post ? card_.refuse_post(wr, outstanding_.size()) : 0;
}

void CardEndpoint::complete_in_error(Opcode opcode) {
  const bool is_window = is_mw_operation(opcode);
  real_->close(fabric::CloseMode::abort);
  failure_.start({}, [this, is_window] {
    observer_->on_failed({is_window ? Reason::registration : Reason::device_error, EIO,
                          "a work request completed in error"});
  });
}

fabric::PostResult CardEndpoint::post(std::span<const fabric::WorkRequest> chain) {
  for (std::size_t index = 0; index < chain.size() && !failure_.armed() && !stuck_; ++index) {
    fabric::WorkRequest wr = chain[index];
    check_limits(wr);
    if (const int error = refusal(wr); error != 0) {
      ++card_.refusals;
      return {index, error};
    }
    if ((wr.opcode == Opcode::bind_mw && card_.profile.fails_binds) ||
        (card_.fail_completion && card_.fail_completion(wr))) {
      complete_in_error(wr.opcode);
      break;
    }
    if (card_.swallow_work && card_.swallow_work(wr)) {
      stuck_ = true;
      break;
    }
    if (wr.region != nullptr) {
      wr.region = static_cast<const CardRegion*>(wr.region)->real.get();
    }
    if (const fabric::PostResult outcome = real_->post({&wr, 1}); outcome.posted == 0) {
      return {index, outcome.error};
    }
    outstanding_.push_back(wr.opcode);
    ++card_.posted[wr.opcode];
  }
  return {chain.size()};
}

class CardFabric final : public fabric::Fabric {
 public:
  CardFabric(Card& card, Scheduler& scheduler, std::unique_ptr<fabric::Fabric> real)
      : card_(card), scheduler_(scheduler), real_(std::move(real)) {}

  Result<std::unique_ptr<fabric::Endpoint>, Fault> connect(
      const Address& peer, const fabric::PathOptions& options) override {
    auto endpoint = real_->connect(peer, options);
    if (!endpoint) {
      return endpoint.error();
    }
    return wrap(std::move(*endpoint), card_.swallow_connect && card_.swallow_connect());
  }

  Result<std::unique_ptr<fabric::Listener>, Fault> listen(
      const Address& local, const fabric::PathOptions& options,
      fabric::ListenerEvents<fabric::Endpoint> events) override {
    return real_->listen(
        local, options,
        fabric::wrapping<fabric::Endpoint>(
            std::move(events), [this](auto endpoint) { return wrap(std::move(endpoint), false); }));
  }

  Result<std::unique_ptr<fabric::Endpoint>, Fault> adopt(
      fabric::DetachedConnection& connection) override {
    auto endpoint = real_->adopt(connection);
    if (!endpoint) {
      return endpoint.error();
    }
    return wrap(std::move(*endpoint), false);
  }

 private:
  std::unique_ptr<fabric::Endpoint> wrap(std::unique_ptr<fabric::Endpoint> endpoint, bool mute) {
    return std::make_unique<CardEndpoint>(card_, scheduler_, std::move(endpoint), mute);
  }

  Card& card_;
  Scheduler& scheduler_;
  std::unique_ptr<fabric::Fabric> real_;
};

}  // namespace

std::unique_ptr<fabric::Fabric> fit_card(Card& card, Scheduler& scheduler,
                                         std::unique_ptr<fabric::Fabric> real) {
  return std::make_unique<CardFabric>(card, scheduler, std::move(real));
}

}  // namespace rpcrdma::sim
