#pragma once

// A simulated queue pair, as harsh as the fabric's contract allows: it touches memory as late as it
// may, completes late, and answers the peer until it is destroyed. Whatever a card would treat as
// an error is recorded as a violation.

#include <deque>
#include <memory>
#include <vector>

#include "lib/fabric/completion_sequencer.hpp"
#include "world/protection_domain.hpp"

namespace rpcrdma::sim {

class QueuePair final : public ConnectionEnd {
 public:
  using ConnectionEnd::ConnectionEnd;

  /// Makes the endpoint for each connection that a listener takes.
  using Wrap = std::unique_ptr<fabric::Endpoint> (*)(std::shared_ptr<QueuePair>);

  void route();
  void establish(const fabric::ConnectionParams& offer, Wrap wrap);
  void post_receive(fabric::Sge segment);
  void post(const fabric::WorkRequest& wr);
  void close();
  void destroy();
  void fail(Fault fault) override;
  bool is_on_device() const override { return true; }

  fabric::EndpointObserver* observer = nullptr;
  std::shared_ptr<SimDomain> domain;
  fabric::ConnectionParams negotiated;

 private:
  using Bytes = std::vector<std::byte>;
  using WrIndex = fabric::CompletionSequencer::WrIndex;

  std::shared_ptr<QueuePair> self();
  void send(Function<void(QueuePair&)> on_arrival);
  void tell(Function<void(fabric::EndpointObserver&)> event);
  void violate(const char* what);
  void answer_request(const fabric::ConnectionParams& offer, Wrap wrap);
  void open();

  Bytes gather(const fabric::WorkRequest& wr);
  void take(const fabric::WorkRequest& wr, const Bytes& payload, WrIndex wr_index);
  bool take_send(const fabric::WorkRequest& wr, const Bytes& payload);
  void acknowledged(const fabric::WorkRequest& wr, const Bytes& payload, WrIndex wr_index);
  void complete(WrIndex wr_index);
  void report_completions();
  void audit_call();
  void audit_reply(const Bytes& message);

  std::weak_ptr<QueuePair> other_;
  std::deque<fabric::Sge> receives_;
  fabric::CompletionSequencer sequencer_;
  std::uint32_t calls_in_flight_ = 0;
  std::uint32_t most_granted_ = 1;
  bool is_incoming_ = false;
  bool established_ = false;
  bool ending_ = false;  ///< Failed or closed.
  bool closed_ = false;
  bool destroyed_ = false;
  bool report_due_ = false;
};

}  // namespace rpcrdma::sim
