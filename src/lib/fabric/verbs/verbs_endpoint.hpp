#pragma once

// src/lib/fabric/verbs implements the fabric on real devices, through libibverbs and librdmacm.
// The loop's thread posts, polls and reads events. Every slow verb runs as a command: see Commands.
// Device is shared by all loops.

#include <memory>
#include <optional>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/verbs/cm/address_check.hpp"
#include "lib/fabric/verbs/cm/handshake.hpp"
#include "lib/fabric/verbs/read_marks.hpp"

namespace rpcrdma::fabric::verbs {

struct DetachedRequest final : DetachedConnection {
  std::shared_ptr<Device> device;
  CmEvent request;
  PathOptions options;
};

/// One RDMA connection. verbs_endpoint.cpp has its resources and posts its WRs,
/// verbs_endpoint_cm.cpp opens and closes it, and verbs_endpoint_cq.cpp takes its completions.
class VerbsEndpoint final : public Endpoint, private EventHandler, private CompletionHandler {
 public:
  static Result<std::unique_ptr<Endpoint>, Fault> connect(EventRouter& router, const Address& peer,
                                                          const PathOptions& options);

  /// Null if the request's device is unusable, and the request is then rejected.
  static std::unique_ptr<Endpoint> answer(EventRouter& router, CmEvent request,
                                          std::shared_ptr<Device> device,
                                          const PathOptions& options);

  ~VerbsEndpoint() override;

  void observe(EndpointObserver& observer) override { observer_ = &observer; }
  const DeviceInfo& device() const override { return info_; }
  Result<std::shared_ptr<ProtectionDomain>, Fault> create_domain() override;
  bool can_use(const ProtectionDomain& domain) const override;
  Result<void, Fault> open_queues(std::shared_ptr<ProtectionDomain> domain,
                                  QueueDepths depths) override;
  Result<void, Fault> establish(const ConnectionParams& offer) override;
  const ConnectionParams& negotiated() const override { return negotiated_; }
  Result<MemoryWindow, Fault> create_window() override;
  int post_receive(Sge sge) override;
  PostResult post(std::span<const WorkRequest> chain) override;
  void close(CloseMode mode) override;
  void when_released(Task on_released) override;
  std::unique_ptr<DetachedConnection> detach() override;
  void describe(ConnectionStatus& status) const override;
  Address local() const override { return local_; }
  Address peer() const override { return peer_; }

 private:
  using Role = Handshake::Role;
  using Report = Handshake::Report;

  enum class State : std::uint8_t {
    resolving,
    routed,
    preparing,  ///< The request's address is being verified, or the queue pair created.
    handshaking,
    established,
    flushed,  ///< The queue pair has stopped, and the cause may still be on its way.
    closed,
  };

  /// A message that overtook the end of the handshake.
  struct EarlyReceive {
    ReceiveCompletion completion;
    std::vector<std::byte> message;  ///< A copy, if its buffer was a shared one.
  };

  VerbsEndpoint(EventRouter& router, CmId id, Role role, const PathOptions& options);

  void on_cm_event(CmEvent event) override;
  void on_device_event(DeviceEvent event) override;
  void on_device_lost(const Fault& fault) override { fail(fault); }
  void on_completion(const ibv_wc& completion, const std::byte* shared_buffer) override;
  void on_batch_end() override;
  void on_poll_failed(const Fault& fault) override { fail(fault); }

  /// Runs `step` as a command. Unless it fails or the endpoint closes, `next` follows on the loop.
  void run_step(Commands::Lane lane, Function<void(Handshake&, Report&)> step,
                Function<void(Report&)> next);
  void note_step(const char* name);

  Result<void, Fault> adopt_device(std::shared_ptr<Device> device);
  void resolve_route();
  void finish_routing();
  void create_queues();
  void on_queues_created();
  void adopt_answer(ConnectionParams answer);
  void finish_handshake();
  void destroy_queues(CompletionQueues::Queue* completions);

  PostResult post_marked(std::span<const WorkRequest> chain, QueuePair::Trouble& trouble);
  void schedule_nudge(Duration delay);
  void handle_trouble(const QueuePair::Trouble& trouble);
  void disable(Feature feature, const std::string& cause);
  bool is_polling() const { return state_ == State::established || state_ == State::flushed; }
  void keep_early(ReceiveCompletion completion);
  void on_bad_completion(const ibv_wc& completion);
  void on_disconnected();
  void fail_unless_explained(Fault fault, Duration timeout);
  void drain();
  void fail_after_draining(Fault fault);
  void fail(Fault fault);

  EventRouter& router_;
  Role role_;
  PathOptions options_;
  State state_ = State::resolving;
  EndpointObserver* observer_ = nullptr;
  Address local_;
  Address peer_;
  DeviceInfo info_;
  ConnectionParams offer_;
  ConnectionParams negotiated_;

  std::shared_ptr<Device> device_;
  std::shared_ptr<CompletionPoller> poller_;
  std::shared_ptr<Handshake> handshake_;
  HandlerId handler_id_;
  std::unique_ptr<AddressCheck> address_check_;
  std::optional<QueuePair::Config> config_;
  QueuePair* queues_ = nullptr;  ///< The handshake's, from their creation until close().
  std::vector<Sge> unposted_receives_;
  std::vector<EarlyReceive> early_receives_;
  std::unique_ptr<ReadMarks> read_marks_;  ///< On Soft-RoCE only.
  bool has_route_ = false;
  bool has_offered_ = false;  ///< The command that connects or accepts has ended.
  bool is_peer_ready_ = false;
  bool is_in_batch_ = false;
  CloseMode close_mode_ = CloseMode::abort;
  bool is_released_ = false;
  Task on_released_;

  std::string gid_;
  std::string link_;
  std::vector<SetupStep> steps_;
  TimePoint step_began_;

  Timer cause_timer_;
  Timer nudge_timer_;

  /// Commands hold it weakly, to find out whether the endpoint is still there when they end.
  std::shared_ptr<VerbsEndpoint*> self_ = std::make_shared<VerbsEndpoint*>(this);
};

}  // namespace rpcrdma::fabric::verbs
