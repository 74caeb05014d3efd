#pragma once

#include "standin/fabric/fabric.hpp"

namespace rpcrdma::standin {

/// The kernels' part of the connection manager: ports, handshakes and events. The sender of a
/// message also acts for its receiver, who may be stopped. The fabric is locked while this exists.
/// Functions that return an int give 0 or an errno value.
class Manager {
 public:
  explicit Manager(Fabric& fabric) : fabric_(fabric), lock_(fabric) {}

  IdRecord* create(Index process, Index channel);
  IdRecord* find(IdName name) const;
  void destroy(IdRecord& id);

  int bind(IdRecord& id, SocketAddress local);
  int listen(IdRecord& id, int backlog);
  void connect(IdRecord& id);
  void accept(IdRecord& id);
  void reject(IdRecord& id);
  /// Sends the RTU, the last message of the handshake.
  void confirm(IdRecord& id);
  void establish(IdRecord& id);
  void disconnect(IdRecord& id);

  void post(IdRecord& id, rdma_cm_event_type type, int status = 0, const Offer& offer = {});
  /// The caller frees the record. Null if there is none.
  EventRecord* take_event(ChannelRecord& channel);
  void migrate(IdRecord& id, Index channel);

  /// Repeats that process's unanswered messages, or gives them up.
  void resend(Index process);
  /// Does for each dead process what its kernel would.
  void reap();

 private:
  IdName name_of(const IdRecord& id) const { return {fabric_->ids.index_of(id), id.serial}; }
  bool is_iwarp(const IdRecord& id) const;
  /// The other end, if it exists and a message would reach it.
  IdRecord* reachable_peer(const IdRecord& id) const;
  int port_conflict(const IdRecord& id, const SocketAddress& local, bool shares) const;
  IdRecord* listener_for(const IdRecord& request) const;
  void append(ChannelRecord& channel, EventRecord& event);
  void begin_sending(IdRecord& id, CmState state);
  void schedule_resend(IdRecord& id);
  void transmit(IdRecord& id);
  void deliver_request(IdRecord& id);
  void deliver_reply(IdRecord& id);
  void deliver_disconnect(IdRecord& id);
  void start_iwarp_qp(const IdRecord& id);
  void close(IdRecord& id, rdma_cm_event_type type, int status, const Offer& offer = {});
  void refuse(IdRecord& id, int reason, const Offer& offer = {});
  void abandon(IdRecord& id);
  void bury(Index process);

  Fabric& fabric_;
  std::scoped_lock<Fabric> lock_;
};

}  // namespace rpcrdma::standin
