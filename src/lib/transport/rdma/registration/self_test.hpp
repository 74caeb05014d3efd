#pragma once

// Tries one registration mode on a real device, since what a device claims can be false.
//
// Over a connection from this machine to itself, the target registers a page as a client would, and
// the initiator writes into it and reads it back as a server would. The rkey is handed over in
// memory, and is never sent in a message.

#include <cstdint>
#include <memory>
#include <optional>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/slab.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma::transport {

class SelfTest {
 public:
  struct Report {
    /// Set if the method does not work.
    std::optional<Fault> fault;

    /// False with no fault means that the test itself could not run: some devices cannot connect to
    /// themselves.
    bool proven = false;
  };

  /// `on_done` runs from the loop, once, and may destroy the test.
  SelfTest(Scheduler& scheduler, fabric::Fabric& fabric, const Address& local,
           MemoryRegistration method, Function<void(const Report&)> on_done);

 private:
  enum class Step : std::uint8_t { connecting, binding, moving, invalidating, done };

  struct End final : fabric::EndpointObserver {
    explicit End(SelfTest& owner) : test(owner) {}

    void on_routed() override { test.establish(*this, {.ord = 1}); }
    void on_established() override;
    void on_received(fabric::ReceiveCompletion /*wc*/) override {}
    void on_completed(std::size_t count) override;
    void on_failed(Fault fault) override { test.on_failed(fault); }

    SelfTest& test;
    bool established = false;
    std::size_t outstanding = 0;
    std::shared_ptr<fabric::ProtectionDomain> domain;
    std::optional<RegisteredPages> memory;
    std::unique_ptr<fabric::Endpoint> endpoint;  ///< Last, so that it ends before its memory.
  };

  void accept(std::unique_ptr<fabric::Endpoint> endpoint);
  void establish(End& end, const fabric::ConnectionParams& offer);
  void register_target();
  void move_data(std::uint32_t rkey);
  void check_data();
  void post_to_target(Step step, const fabric::WorkRequest& wr);
  void on_drained();
  void on_failed(const Fault& fault);
  void on_deadline();
  void conclude(Report report);

  MemoryRegistration method_;
  Function<void(const Report&)> on_done_;
  Step step_ = Step::connecting;
  Timer timer_;  ///< The deadline, and then the report.
  fabric::MemoryWindow window_;

  // The initiator is the end that connects, because on iWARP that end must send first.
  End target_{*this};
  End initiator_{*this};
  std::unique_ptr<fabric::Listener> listener_;
};

}  // namespace rpcrdma::transport
