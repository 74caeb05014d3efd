#pragma once

// Tries one registration mode, and every verb that we post, on a real device, since what a device
// claims can be false.
//
// Over a connection from this machine to itself, the target registers a page as a client would, and
// the initiator writes into it and reads it back as a server would. The rkey is handed over in
// memory, and is never sent in a message. Then the initiator posts Sends of each size class, a
// zero-length Write and a Send With Invalidate. Those say nothing of the mode: the fabric turns off
// a verb that fails.

#include <cstdint>
#include <memory>
#include <optional>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/pending_registration.hpp"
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

  struct Plan {
    Address local;
    fabric::PathOptions path;
    MemoryRegistration method = MemoryRegistration::pool;
    bool invalidates_remotely = false;
    Function<void(std::string_view verb, const std::string& cause)> on_verb_disabled;
  };

  /// `on_done` runs from the loop, once, and may destroy the test.
  SelfTest(Scheduler& scheduler, fabric::Fabric& fabric, Plan plan,
           Function<void(const Report&)> on_done);
  ~SelfTest();

 private:
  enum class Step : std::uint8_t {
    connecting,
    binding,
    moving,
    invalidating,
    sending,
    rebinding,
    invalidating_remotely,
    done
  };

  struct End final : fabric::EndpointObserver {
    explicit End(SelfTest& owner) : test(owner) {}

    void on_routed() override { test.prepare(*this); }
    void on_established() override;
    void on_received(fabric::ReceiveCompletion /*wc*/) override { test.on_completed(1); }
    void on_completed(std::size_t count) override { test.on_completed(count); }
    void on_verb_disabled(std::string_view verb, const std::string& cause) override {
      test.plan_.on_verb_disabled(verb, cause);
    }
    void on_failed(Fault fault) override { test.on_failed(fault); }

    SelfTest& test;
    bool established = false;
    std::shared_ptr<fabric::ProtectionDomain> domain;
    std::optional<PendingRegistration> registration;
    std::shared_ptr<RegisteredPages> memory;
    std::unique_ptr<fabric::Endpoint> endpoint;  ///< Last, so that it ends before its memory.
  };

  void accept(std::unique_ptr<fabric::Endpoint> endpoint);
  void prepare(End& end);
  void establish(End& end);
  void start();
  void bind(Step step);
  void move_data(std::uint32_t rkey);
  void check_data();
  void send();
  void invalidate_remotely();
  void post(End& end, Step step, std::span<const fabric::WorkRequest> chain,
            std::size_t receives = 0);
  void on_completed(std::size_t count);
  void on_failed(const Fault& fault);
  void on_deadline();
  void conclude(Report report);
  void report_if_released();

  Plan plan_;
  Function<void(const Report&)> on_done_;
  Step step_ = Step::connecting;
  Timer timer_;              ///< The deadline, and then the report.
  std::size_t awaited_ = 0;  ///< The completions that end this step, at both ends.
  bool is_proven_ = false;
  int ends_failed_ = 0;
  int unreleased_ = 1;  ///< The endpoints that conclude() waits for, and itself.
  Report report_;
  fabric::MemoryWindow window_;

  // The initiator is the end that connects, because on iWARP that end must send first.
  End target_{*this};
  End initiator_{*this};
  std::unique_ptr<fabric::Listener> listener_;
};

}  // namespace rpcrdma::transport
