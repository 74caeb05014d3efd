#include "lib/transport/rdma/registration/self_test.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "lib/transport/rdma/registration/registration_mode.hpp"
#include "support/errors.hpp"

namespace rpcrdma::transport {
namespace {

constexpr Duration kSelfTestTimeout = std::chrono::seconds(2);

/// The initiator's page holds what it writes, and then what it reads back.
constexpr std::uint32_t kSampleSize = kPageSize / 2;

constexpr fabric::AccessFlags kOpenToPeer{
    .local_write = true, .remote_read = true, .remote_write = true};

/// Inline on every device that has inline Sends, on some, and on none.
constexpr std::array<std::uint32_t, 3> kSendSizes{32, 200, 1024};
constexpr std::uint32_t kTestQueueDepth = kSendSizes.size() + 1;

fabric::Sge sample_at(const RegisteredPages& memory, std::size_t offset,
                      std::uint32_t size = kSampleSize) {
  return {memory.pages.bytes().data() + offset, size, memory.region->lkey()};
}

}  // namespace

SelfTest::SelfTest(Scheduler& scheduler, fabric::Fabric& fabric, Plan plan,
                   Function<void(const Report&)> on_done)
    : plan_(std::move(plan)), on_done_(std::move(on_done)), timer_(scheduler) {
  const fabric::PathOptions path{.relaxed_ordering = plan_.path.relaxed_ordering};
  timer_.start(kSelfTestTimeout, [this] { on_deadline(); });
  auto listener = fabric.listen(
      plan_.local.with_port(0), path,
      {.on_connection = [this](std::unique_ptr<fabric::Endpoint> made) { accept(std::move(made)); },
       .on_lost = [this](const Fault& /*fault*/) { conclude({}); }});
  if (!listener) {
    conclude({});
    return;
  }
  listener_ = std::move(*listener);
  auto endpoint = fabric.connect(listener_->address(), path);
  if (!endpoint) {
    conclude({});
    return;
  }
  initiator_.endpoint = std::move(*endpoint);
  initiator_.endpoint->observe(initiator_);
}

SelfTest::~SelfTest() {
  for (End* end : {&target_, &initiator_}) {
    end->endpoint.reset();
    if (const std::shared_ptr<fabric::ProtectionDomain> domain = end->domain) {
      domain->release_later(std::move(end->memory));
      domain->release_later(std::move(end->domain));
    }
  }
}

void SelfTest::accept(std::unique_ptr<fabric::Endpoint> endpoint) {
  const bool is_from_here = endpoint->peer().host() == listener_->address().host();
  if (is_from_here && step_ == Step::connecting && !target_.endpoint) {
    target_.endpoint = std::move(endpoint);
    target_.endpoint->observe(target_);
    prepare(target_);
  }
}

void SelfTest::prepare(End& end) {
  auto domain = end.endpoint->create_domain();
  if (!domain) {
    conclude({});
    return;
  }
  end.domain = std::move(*domain);
  const fabric::AccessFlags access =
      &end == &target_ ? mr_access_for(plan_.method).value_or(kOpenToPeer)
                       : fabric::AccessFlags{
                             .local_write = true,
                             .remote_write = end.endpoint->device().read_sink_needs_remote_write};
  end.registration.emplace(
      end.domain, PendingRegistration::Purpose::transfer,
      [access](fabric::ProtectionDomain& where) {
        return RegisteredPages::create(where, kPageSize, access);
      },
      [this, &end] { establish(end); });
  if (end.registration->is_ready()) {
    establish(end);
  }
}

void SelfTest::establish(End& end) {
  const bool is_target = &end == &target_;
  Result<RegisteredPages, Fault> memory = end.registration->take();
  if (!memory) {
    // A lack of memory is not the method's fault, and the connection will report it better.
    const bool is_its_fault = is_target && memory.error().number != ENOMEM;
    conclude({is_its_fault ? std::optional(memory.error()) : std::nullopt});
    return;
  }
  end.memory = std::make_shared<RegisteredPages>(std::move(*memory));
  const bool binds = is_target && plan_.method == MemoryRegistration::windows;
  const std::uint32_t depth = std::min(kTestQueueDepth, end.endpoint->device().max_queue_depth);
  bool is_ready = bool(end.endpoint->open_queues(end.domain, {depth, depth, binds ? 1U : 0U}));
  for (std::uint32_t count = 0; is_ready && is_target && count < depth; ++count) {
    is_ready = end.endpoint->post_receive(sample_at(*end.memory, kSampleSize)) == 0;
  }
  if (!is_ready ||
      !end.endpoint->establish({.ird = is_target ? 1U : 0U, .ord = is_target ? 0U : 1U})) {
    conclude({});
  }
}

void SelfTest::End::on_established() {
  established = true;
  if (test.target_.established && test.initiator_.established) {
    test.start();
  }
}

void SelfTest::start() {
  if (plan_.method != MemoryRegistration::windows) {
    move_data(target_.memory->region->rkey());
  } else if (const auto window = target_.endpoint->create_window()) {
    window_ = *window;
    bind(Step::binding);
  } else {
    conclude({window.error()});
  }
}

void SelfTest::bind(Step step) {
  window_ = with_next_rkey(window_);
  const fabric::WorkRequest wr{.opcode = fabric::Opcode::bind_mw,
                               .num_sge = 1,
                               .sg_list = {sample_at(*target_.memory, 0)},
                               .window = window_,
                               .region = target_.memory->region.get(),
                               .access = {.remote_read = true, .remote_write = true}};
  post(target_, step, {&wr, 1});
}

void SelfTest::move_data(std::uint32_t rkey) {
  const RegisteredPages& page = *initiator_.memory;
  std::ranges::generate(page.pages.bytes().first(kSampleSize),
                        [next = 0U]() mutable { return static_cast<std::byte>(++next % 251); });
  const fabric::RdmaSegment target{
      rkey, kSampleSize, reinterpret_cast<std::uintptr_t>(target_.memory->pages.bytes().data())};
  const std::array<fabric::WorkRequest, 2> chain{
      {{fabric::Opcode::rdma_write, 1, {sample_at(page, 0)}, target},
       {fabric::Opcode::rdma_read, 1, {sample_at(page, kSampleSize)}, target}}};
  post(initiator_, Step::moving, chain);
}

void SelfTest::check_data() {
  const std::span<const std::byte> sent = initiator_.memory->pages.bytes().first(kSampleSize);
  if (!std::ranges::equal(sent, target_.memory->pages.bytes().first(kSampleSize)) ||
      !std::ranges::equal(sent, initiator_.memory->pages.bytes().last(kSampleSize))) {
    conclude({Fault{Reason::registration, EIO, "a Write and a Read moved the wrong bytes"}});
  } else if (plan_.method == MemoryRegistration::windows) {
    const fabric::WorkRequest wr{.opcode = fabric::Opcode::local_inv, .window = window_};
    post(target_, Step::invalidating, {&wr, 1});
  } else {
    send();
  }
}

void SelfTest::send() {
  is_proven_ = true;
  if (initiator_.endpoint->device().max_queue_depth < kTestQueueDepth) {
    conclude({});
    return;
  }
  std::array<fabric::WorkRequest, kTestQueueDepth> chain{};
  for (std::size_t index = 0; index < kSendSizes.size(); ++index) {
    chain[index] = {fabric::Opcode::send, 1, {sample_at(*initiator_.memory, 0, kSendSizes[index])}};
  }
  chain.back() = {.opcode = fabric::Opcode::rdma_write, .remote = {.rkey = 1}};
  post(initiator_, Step::sending, chain, kSendSizes.size());
}

/// With no window there is no rkey that may be invalidated, and the target refuses ours. That still
/// shows whether the device sends it.
void SelfTest::invalidate_remotely() {
  const bool has_window = plan_.method == MemoryRegistration::windows;
  const fabric::WorkRequest wr{
      fabric::Opcode::send_with_invalidate,
      1,
      {sample_at(*initiator_.memory, 0, kSendSizes[0])},
      {.rkey = has_window ? window_.rkey : target_.memory->region->rkey()}};
  post(initiator_, Step::invalidating_remotely, {&wr, 1}, 1);
}

void SelfTest::post(End& end, Step step, std::span<const fabric::WorkRequest> chain,
                    std::size_t receives) {
  step_ = step;
  awaited_ = chain.size() + receives;
  const fabric::PostResult outcome = end.endpoint->post(chain);
  if (outcome.posted == chain.size()) {
    return;
  }
  // A client never posts Reads or Writes itself, so their refusal says nothing against the method.
  if (&end == &initiator_) {
    conclude({});
    return;
  }
  const std::string verb = step == Step::invalidating ? "invalidate" : "bind";
  conclude({Fault{Reason::registration, outcome.error,
                  "it refuses to " + verb + " a window: " + describe_errno(outcome.error)}});
}

void SelfTest::on_completed(std::size_t count) {
  const std::size_t before = std::exchange(awaited_, awaited_ - std::min(count, awaited_));
  if (before != count) {
    return;
  }
  if (step_ == Step::binding) {
    move_data(window_.rkey);
  } else if (step_ == Step::moving) {
    check_data();
  } else if (step_ == Step::invalidating) {
    send();
  } else if (step_ == Step::invalidating_remotely || !plan_.invalidates_remotely) {
    conclude({});
  } else if (step_ == Step::sending && plan_.method == MemoryRegistration::windows) {
    bind(Step::rebinding);
  } else {
    invalidate_remotely();
  }
}

void SelfTest::on_failed(const Fault& fault) {
  const bool is_under_way = step_ != Step::connecting;
  const bool other_end_is_open = ++ends_failed_ == 1;
  if (is_under_way && other_end_is_open &&
      (fault.reason == Reason::peer_closed || fault.reason == Reason::peer_reset)) {
    return;  // The other end knows why.
  }
  const bool is_about_keys =
      fault.reason == Reason::registration || fault.reason == Reason::protocol_error;
  conclude({is_under_way && is_about_keys ? std::optional(fault) : std::nullopt});
}

void SelfTest::on_deadline() {
  // A bind or an invalidate needs nothing from the other end, so only the device can have lost it.
  if (step_ == Step::binding || step_ == Step::invalidating) {
    conclude({Fault{Reason::registration, ETIMEDOUT, "work on a window never completed"}});
  } else {
    conclude({});
  }
}

/// Once the method is proven, no later failure counts against it.
void SelfTest::conclude(Report report) {
  if (std::exchange(step_, Step::done) == Step::done) {
    return;
  }
  report_ = is_proven_ ? Report{.proven = true} : std::move(report);
  timer_.cancel();
  for (End* end : {&target_, &initiator_}) {
    end->registration.reset();
    if (end->endpoint) {
      ++unreleased_;
      end->endpoint->close(fabric::CloseMode::orderly);
      end->endpoint->when_released([this] { report_if_released(); });
    }
  }
  report_if_released();
}

void SelfTest::report_if_released() {
  if (--unreleased_ == 0) {
    timer_.start({},
                 [on_done = std::move(on_done_), found = std::move(report_)] { on_done(found); });
  }
}

}  // namespace rpcrdma::transport
