#include "world/card.hpp"

#include <algorithm>
#include <cerrno>
#include <deque>

namespace rpcrdma::sim {
namespace {

using fabric::is_window_work;
using fabric::Opcode;

struct CardDomain final : fabric::Domain, std::enable_shared_from_this<CardDomain> {
  CardDomain(Card& owner, std::shared_ptr<fabric::Domain> wrapped)
      : card(owner), real(std::move(wrapped)) {}

  Result<std::unique_ptr<fabric::Region>, Fault> register_memory(std::span<std::byte> memory,
                                                                 fabric::Access access) override;

  Card& card;
  std::shared_ptr<fabric::Domain> real;
  std::map<std::uint32_t, fabric::Access> rights;  ///< By local key.
};

struct CardRegion final : fabric::Region {
  CardRegion(std::shared_ptr<CardDomain> owner, std::unique_ptr<fabric::Region> wrapped,
             std::size_t length)
      : domain(std::move(owner)), real(std::move(wrapped)), size(length) {
    ++domain->card.registrations;
    ++domain->card.regions_alive;
    domain->card.bytes_locked += size;
  }
  ~CardRegion() override {
    domain->rights.erase(real->local_key());
    --domain->card.regions_alive;
    domain->card.bytes_locked -= size;
  }

  std::uint32_t local_key() const override { return real->local_key(); }
  std::uint32_t remote_key() const override { return real->remote_key(); }

  std::shared_ptr<CardDomain> domain;
  std::unique_ptr<fabric::Region> real;
  std::size_t size;
};

Result<std::unique_ptr<fabric::Region>, Fault> CardDomain::register_memory(
    std::span<std::byte> memory, fabric::Access access) {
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
  rights[(*region)->local_key()] = access;
  return std::unique_ptr<fabric::Region>(
      std::make_unique<CardRegion>(shared_from_this(), std::move(*region), memory.size()));
}

class CardEndpoint final : public fabric::Endpoint, private fabric::EndpointObserver {
 public:
  CardEndpoint(Card& card, Scheduler& scheduler, std::unique_ptr<fabric::Endpoint> real, bool mute)
      : card_(card), mute_(mute), failure_(scheduler), real_(std::move(real)) {}

  void observe(fabric::EndpointObserver& observer) override {
    observer_ = &observer;
    real_->observe(*this);
  }

  const fabric::DeviceInfo& device() const override;

  Result<std::shared_ptr<fabric::Domain>, Fault> create_domain() override {
    auto domain = real_->create_domain();
    if (!domain) {
      return domain.error();
    }
    return std::shared_ptr<fabric::Domain>(std::make_shared<CardDomain>(card_, *domain));
  }

  bool can_use(const fabric::Domain& domain) const override {
    return real_->can_use(*static_cast<const CardDomain&>(domain).real);
  }

  Result<void, Fault> open_queues(std::shared_ptr<fabric::Domain> domain,
                                  fabric::QueueDepths depths) override {
    require(std::max(depths.send, depths.receive) <= device().max_queue_depth, "queue depth");
    depths_ = depths;
    domain_ = std::static_pointer_cast<CardDomain>(domain);
    return real_->open_queues(domain_->real, depths);
  }

  Result<void, Fault> establish(const fabric::Handshake& offer) override {
    require(offer.inbound_reads <= device().max_inbound_reads &&
                offer.outbound_reads <= device().max_outbound_reads,
            "Read depth offered");
    return real_->establish(offer);
  }

  Result<fabric::Window, Fault> create_window() override {
    if (windows_ == card_.profile.windows) {
      return Fault{Reason::registration, ENOMEM, "the card has no more windows"};
    }
    ++windows_;
    return real_->create_window();
  }

  int post_receive(fabric::LocalSegment segment) override {
    require(++receives_ <= depths_.receive, "receive queue");
    return real_->post_receive(segment);
  }

  fabric::PostOutcome post(std::span<const fabric::Work> chain) override;

  void close(fabric::CloseMode mode) override {
    failure_.cancel();
    real_->close(mode);
  }

  const fabric::Handshake& negotiated() const override { return real_->negotiated(); }
  std::optional<std::uint64_t> bytes_moved() const override {
    return card_.shows_only_completions ? std::nullopt : real_->bytes_moved();
  }
  Address local() const override { return real_->local(); }
  Address peer() const override { return real_->peer(); }

 private:
  void on_routed() override {
    if (!mute_) {
      observer_->on_routed();
    }
  }
  void on_established() override { observer_->on_established(); }
  void on_received(fabric::Arrival arrival) override {
    --receives_;
    observer_->on_received(arrival);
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
      card_.breaches.push_back(std::string("overstepped the card's ") + limit);
    }
  }
  void check_limits(const fabric::Work& work);
  int refusal(const fabric::Work& work) const;
  void complete_in_error(Opcode opcode);

  Card& card_;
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
    info.max_write_segments = std::min(info.max_write_segments, limits.write_segments);
    info.max_read_segments = std::min(info.max_read_segments, limits.read_segments);
    info.max_transfer_size = std::min(info.max_transfer_size, limits.transfer_size);
    info.max_inbound_reads = std::min(info.max_inbound_reads, limits.read_depth);
    info.max_outbound_reads = std::min(info.max_outbound_reads, limits.read_depth);
    info.has_windows &= limits.windows > 0;
    info.has_send_with_invalidate &= limits.send_with_invalidate;
    info.read_sink_needs_remote_write |= limits.read_sink_needs_remote_write;
    info.repeats_window_work |= limits.repeats_window_work;
    info.windows_are_unsafe = false;  // Soft-RoCE stands in for a card, and the peer is ours.
    info.lockable_bytes = std::min(info.lockable_bytes, card_.lockable_bytes);
  }
  return *device_;
}

void CardEndpoint::check_limits(const fabric::Work& work) {
  const fabric::DeviceInfo& info = device();
  require(outstanding_.size() < depths_.send, "send queue");
  if (work.opcode == Opcode::read) {
    require(std::ranges::count(outstanding_, Opcode::read) < negotiated().outbound_reads,
            "Read depth");
    require(work.local_count <= info.max_read_segments, "scatter entries of a Read");
    for (const fabric::LocalSegment& sink : work.segments()) {
      require(!info.read_sink_needs_remote_write || domain_->rights[sink.key].remote_write,
              "need for remote write on a Read's sink");
    }
  }
  require(work.local_count <= info.max_write_segments || work.opcode == Opcode::read,
          "scatter entries");
  require(work.remote.length <= info.max_transfer_size, "transfer size");
  require(work.opcode != Opcode::send_with_invalidate || info.has_send_with_invalidate,
          "lack of Send With Invalidate");
  require(!info.repeats_window_work || !is_window_work(work.opcode) ||
              std::ranges::all_of(outstanding_, is_window_work),
          "rule that no window work stands behind a transfer");
}

int CardEndpoint::refusal(const fabric::Work& work) const {
  if (work.opcode == Opcode::bind && card_.profile.refuses_binds) {
    return EINVAL;
  }
  if (work.opcode == Opcode::read && card_.profile.refuses_reads) {
    return ENOMEM;
  }
  return card_.refuse_post ? card_.refuse_post(work, outstanding_.size()) : 0;
}

void CardEndpoint::complete_in_error(Opcode opcode) {
  const bool is_window = is_window_work(opcode);
  real_->close(fabric::CloseMode::abort);
  failure_.start({}, [this, is_window] {
    observer_->on_failed({is_window ? Reason::registration : Reason::device_error, EIO,
                          "a work request completed in error"});
  });
}

fabric::PostOutcome CardEndpoint::post(std::span<const fabric::Work> chain) {
  for (std::size_t index = 0; index < chain.size() && !failure_.armed() && !stuck_; ++index) {
    fabric::Work work = chain[index];
    check_limits(work);
    if (const int error = refusal(work); error != 0) {
      ++card_.refusals;
      return {index, error};
    }
    if ((work.opcode == Opcode::bind && card_.profile.fails_binds) ||
        (card_.fail_completion && card_.fail_completion(work))) {
      complete_in_error(work.opcode);
      break;
    }
    if (card_.swallow_work && card_.swallow_work(work)) {
      stuck_ = true;
      break;
    }
    if (work.region != nullptr) {
      work.region = static_cast<const CardRegion*>(work.region)->real.get();
    }
    if (const fabric::PostOutcome outcome = real_->post({&work, 1}); outcome.posted == 0) {
      return {index, outcome.error};
    }
    outstanding_.push_back(work.opcode);
    ++card_.posted[work.opcode];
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
