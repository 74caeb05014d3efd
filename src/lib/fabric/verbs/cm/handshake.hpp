#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "lib/fabric/verbs/cm/event_router.hpp"
#include "lib/fabric/verbs/queue_pair.hpp"

namespace rpcrdma::fabric::verbs {

inline constexpr int kResolveMilliseconds = 5000;

/// An endpoint's CM id and queue pair, and the slow steps that connect and disconnect them. The
/// steps run as commands, which share this object with the endpoint and may outlive it.
class Handshake {
 public:
  enum class Role : std::uint8_t { outgoing, incoming };

  /// What a step found. The loop reads it after the step's command has ended.
  struct Report {
    std::optional<Fault> fault;
    std::vector<SetupStep> steps;
    std::shared_ptr<Device> device;   ///< From resolve_route().
    bool lacks_shared_queue = false;  ///< From create_queues().
    std::string roce_version;         ///< From accept() and finish_connect().
  };

  Handshake(CmId id, Role role) : id_(std::move(id)), role_(role) {}
  ~Handshake();

  rdma_cm_id& id() const { return *id_.handle; }

  /// Before any step has begun. Nothing else may be called afterwards.
  CmId take_id() { return std::move(id_); }

  /// For the loop, from the end of create_queues() until abandon().
  QueuePair* queues() const { return queues_.get(); }

  /// Steps that have not begun do nothing from now on.
  void abandon() { is_abandoned_ = true; }

  /// The connection manager has reported how connect() ended.
  void note_outcome() { awaits_outcome_ = false; }

  /// Refuses while too many iWARP connects have been given up and have yet to end.
  static bool may_connect();

  void resolve_route(Duration silence, Report& report);
  void create_queues(const QueuePair::Config& config, Report& report);
  void accept(const ConnectionParams& offer, Report& report);

  /// siw opens its TCP connection inside this step, which takes minutes on a silent path.
  void connect(const ConnectionParams& offer, Report& report);

  /// InfiniBand and RoCE: the peer has accepted, and waits to hear that we are ready.
  void finish_connect(Report& report);

  /// Rejects or disconnects, and stops the queue pair. Only the first call does anything.
  void disconnect(CloseMode mode);

  /// The device then touches no memory. A pair whose connect has no outcome yet is left, stopped,
  /// for the destructor.
  void destroy_queues();

 private:
  Fault explain(int number, std::string_view action) const;
  int advance_to(ibv_qp_state state, const ConnectionParams* depths, Report& report);
  int make_ready(const ConnectionParams* depths, Report& report);
  rdma_conn_param param_for(const ConnectionParams& offer) const;

  CmId id_;
  Role role_;
  std::uint8_t retry_count_ = 0;  ///< Set by resolve_route(). An accept has no say in it.
  std::atomic<bool> is_abandoned_ = false;

  /// On iWARP the kernel makes every disconnect and destroy wait until a connect has its outcome.
  std::atomic<bool> awaits_outcome_ = false;

  std::mutex mutex_;  ///< Held by every step whose time is bounded. It guards the rest.
  std::unique_ptr<QueuePair> queues_;
  bool is_connecting_ = false;
  bool has_answered_ = false;  ///< rdma_accept or rdma_connect has succeeded.
  bool is_disconnected_ = false;
  bool counts_as_abandoned_ = false;
};

}  // namespace rpcrdma::fabric::verbs
