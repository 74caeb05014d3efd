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

fabric::Sge sample_at(const RegisteredPages& memory, std::size_t offset) {
  return {memory.pages.bytes().data() + offset, kSampleSize, memory.region->lkey()};
}

}  // namespace

SelfTest::SelfTest(Scheduler& scheduler, fabric::Fabric& fabric, const Address& local,
                   MemoryRegistration method, Function<void(const Report&)> on_done)
    : method_(method), on_done_(std::move(on_done)), timer_(scheduler) {
  timer_.start(kSelfTestTimeout, [this] { on_deadline(); });
  auto listener = fabric.listen(
      local.with_port(0), {},
      {.on_connection = [this](std::unique_ptr<fabric::Endpoint> made) { accept(std::move(made)); },
       .on_lost = [this](const Fault& /*fault*/) { conclude({}); }});
  if (!listener) {
    conclude({});
    return;
  }
  listener_ = std::move(*listener);
  auto endpoint = fabric.connect(listener_->address(), {});
  if (!endpoint) {
    conclude({});
    return;
  }
  initiator_.endpoint = std::move(*endpoint);
  initiator_.endpoint->observe(initiator_);
}

void SelfTest::accept(std::unique_ptr<fabric::Endpoint> endpoint) {
  const bool is_from_here = endpoint->peer().host() == listener_->address().host();
  if (is_from_here && step_ == Step::connecting && !target_.endpoint) {
    target_.endpoint = std::move(endpoint);
    target_.endpoint->observe(target_);
    establish(target_, {.ird = 1});
  }
}

void SelfTest::establish(End& end, const fabric::ConnectionParams& offer) {
  if (auto domain = end.endpoint->create_domain()) {
    end.domain = std::move(*domain);
  }
  if (!end.domain || !end.endpoint->open_queues(end.domain, {.send = 2, .receive = 1}) ||
      !end.endpoint->establish(offer)) {
    conclude({});
  }
}

void SelfTest::End::on_established() {
  established = true;
  if (test.target_.established && test.initiator_.established) {
    test.register_target();
  }
}

void SelfTest::End::on_completed(std::size_t count) {
  outstanding -= count;
  if (outstanding == 0) {
    test.on_drained();
  }
}

void SelfTest::register_target() {
  auto memory = RegisteredPages::create(*target_.domain, kPageSize,
                                        mr_access_for(method_).value_or(kOpenToPeer));
  if (!memory) {
    // A lack of memory is not the method's fault, and the connection will report it better.
    conclude({memory.error().number == ENOMEM ? std::nullopt : std::optional(memory.error())});
    return;
  }
  const RegisteredPages& page = target_.memory.emplace(std::move(*memory));
  if (method_ != MemoryRegistration::windows) {
    move_data(page.region->rkey());
    return;
  }
  const Result<fabric::MemoryWindow, Fault> window = target_.endpoint->create_window();
  if (!window) {
    conclude({window.error()});
    return;
  }
  window_ = with_next_rkey(*window);
  post_to_target(Step::binding, {.opcode = fabric::Opcode::bind_mw,
                                 .num_sge = 1,
                                 .sg_list = {sample_at(page, 0)},
                                 .window = window_,
                                 .region = page.region.get(),
                                 .access = {.remote_read = true, .remote_write = true}});
}

void SelfTest::move_data(std::uint32_t rkey) {
  const bool sink_is_remote = initiator_.endpoint->device().read_sink_needs_remote_write;
  auto memory = RegisteredPages::create(*initiator_.domain, kPageSize,
                                        {.local_write = true, .remote_write = sink_is_remote});
  if (!memory) {
    conclude({});
    return;
  }
  const RegisteredPages& page = initiator_.memory.emplace(std::move(*memory));
  std::ranges::generate(page.pages.bytes().first(kSampleSize),
                        [next = 0U]() mutable { return static_cast<std::byte>(++next % 251); });
  const fabric::RdmaSegment target{
      rkey, kSampleSize, reinterpret_cast<std::uintptr_t>(target_.memory->pages.bytes().data())};
  const std::array<fabric::WorkRequest, 2> chain{
      {{fabric::Opcode::rdma_write, 1, {sample_at(page, 0)}, target},
       {fabric::Opcode::rdma_read, 1, {sample_at(page, kSampleSize)}, target}}};
  step_ = Step::moving;
  initiator_.outstanding = chain.size();
  // A client never posts Reads or Writes itself, so a refusal here says nothing against the method.
  if (initiator_.endpoint->post(chain).posted < chain.size()) {
    conclude({});
  }
}

void SelfTest::check_data() {
  const std::span<const std::byte> sent = initiator_.memory->pages.bytes().first(kSampleSize);
  if (!std::ranges::equal(sent, target_.memory->pages.bytes().first(kSampleSize)) ||
      !std::ranges::equal(sent, initiator_.memory->pages.bytes().last(kSampleSize))) {
    conclude({Fault{Reason::registration, EIO, "a Write and a Read moved the wrong bytes"}});
  } else if (method_ == MemoryRegistration::windows) {
    post_to_target(Step::invalidating, {.opcode = fabric::Opcode::local_inv, .window = window_});
  } else {
    conclude({.proven = true});
  }
}

void SelfTest::post_to_target(Step step, const fabric::WorkRequest& wr) {
  step_ = step;
  target_.outstanding = 1;
  if (const fabric::PostResult outcome = target_.endpoint->post({&wr, 1}); outcome.posted == 0) {
    const std::string verb = step == Step::binding ? "bind" : "invalidate";
    conclude({Fault{Reason::registration, outcome.error,
                    "it refuses to " + verb + " a window: " + describe_errno(outcome.error)}});
  }
}

void SelfTest::on_drained() {
  if (step_ == Step::binding) {
    move_data(window_.rkey);
  } else if (step_ == Step::moving) {
    check_data();
  } else {
    conclude({.proven = true});
  }
}

void SelfTest::on_failed(const Fault& fault) {
  const bool is_under_way = step_ != Step::connecting;
  if (is_under_way && (fault.reason == Reason::peer_closed || fault.reason == Reason::peer_reset)) {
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

void SelfTest::conclude(Report report) {
  step_ = Step::done;
  for (const End* end : {&target_, &initiator_}) {
    if (end->endpoint) {
      end->endpoint->close(fabric::CloseMode::orderly);
    }
  }
  if (on_done_) {
    timer_.start({},
                 [on_done = std::move(on_done_), found = std::move(report)] { on_done(found); });
  }
}

}  // namespace rpcrdma::transport
