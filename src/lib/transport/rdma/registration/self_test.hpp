#pragma once

// Tries one way of exposing memory on a real device, since what a device claims can be false.
//
// Over a connection from this machine to itself, one end opens a page as a client would, and the
// other writes into it and reads it back as a server would. The key never goes on the wire.

#include <cstdint>
#include <memory>
#include <optional>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/slab.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma::transport {

class SelfTest {
 public:
  struct Verdict {
    /// The method is to blame.
    std::optional<Fault> fault;

    /// If not, and with no fault, the test itself could not run: some devices cannot connect to
    /// themselves.
    bool proven = false;
  };

  /// `on_done` runs from the loop, once, and may destroy the test.
  SelfTest(Scheduler& scheduler, fabric::Fabric& fabric, const Address& local,
           MemoryRegistration method, Function<void(const Verdict&)> on_done);

 private:
  enum class Step : std::uint8_t { connecting, binding, moving, invalidating, done };

  struct End final : fabric::EndpointObserver {
    explicit End(SelfTest& owner) : test(owner) {}

    void on_routed() override { test.establish(*this, {.outbound_reads = 1}); }
    void on_established() override;
    void on_received(fabric::Arrival /*arrival*/) override {}
    void on_completed(std::size_t count) override;
    void on_failed(Fault fault) override { test.on_failed(fault); }

    SelfTest& test;
    bool established = false;
    std::size_t outstanding = 0;
    std::shared_ptr<fabric::Domain> domain;
    std::optional<RegisteredPages> memory;
    std::unique_ptr<fabric::Endpoint> endpoint;  ///< Last, so that it ends before its memory.
  };

  void accept(std::unique_ptr<fabric::Endpoint> endpoint);
  void establish(End& end, const fabric::Handshake& offer);
  void expose();
  void move_data(std::uint32_t key);
  void check_data();
  void post_to_exposer(Step step, const fabric::Work& work);
  void on_drained();
  void on_failed(const Fault& fault);
  void on_deadline();
  void conclude(Verdict verdict);

  MemoryRegistration method_;
  Function<void(const Verdict&)> on_done_;
  Step step_ = Step::connecting;
  Timer timer_;  ///< The deadline, and then the report.
  fabric::Window window_;

  // The mover is the one that connects, because on iWARP that end must speak first.
  End exposer_{*this};
  End mover_{*this};
  std::unique_ptr<fabric::Listener> listener_;
};

}  // namespace rpcrdma::transport
