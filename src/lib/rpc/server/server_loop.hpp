#pragma once

#include <map>
#include <memory>
#include <vector>

#include "lib/rpc/deferred_deleter.hpp"
#include "lib/rpc/environment.hpp"
#include "lib/rpc/server/loop_balancer.hpp"
#include "lib/rpc/server/server_connection.hpp"
#include "rpcrdma/server.hpp"

namespace rpcrdma::rpc {

class ServerLoop;

/// What a server's loops share. It outlives them, and only its thread-safe members change once
/// there is a listener.
struct SharedServer {
  /// One for each loop. Only the loop's own thread and its mailbox's tasks may use `loop`.
  struct LoopAddress {
    std::shared_ptr<Mailbox> mailbox;
    ServerLoop* loop = nullptr;
  };

  SharedServer(ServerOptions chosen, const std::vector<Environment>& environments);

  /// How many loops, from the first, carry the transport and split its memory budget.
  std::size_t loops_for(Transport kind) const;

  /// Runs the task on another loop, unless that has ended.
  void post(std::size_t index, Function<void(ServerLoop&)> task) const;

  const ServerOptions options;
  const transport::Tuning tuning;
  const std::size_t lockable_bytes;
  const std::optional<introduction::InstanceId> instance_id;
  const std::shared_ptr<SharedDispatch> dispatch;
  Admission admission;
  LoopBalancer balancer;
  std::vector<LoopAddress> loops;
};

/// The connections of a server that one loop owns, with their memory and their calls. It belongs
/// to that loop's thread.
class ServerLoop {
 public:
  using Assignment = std::unique_ptr<LoopBalancer::Assignment>;

  ServerLoop(SharedServer& server, std::size_t index, Environment environment);

  /// Closes every connection, and ends all that other threads have posted. No callback follows.
  void shut_down();

  /// A server with one loop makes no assignment.
  void accept(Transport kind, std::unique_ptr<transport::Channel> channel, Assignment assignment);
  void adopt(Transport kind, fabric::DetachedConnection& connection, Assignment assignment);
  void call(ConnectionId connection, const Call& call, ReplyHandler on_reply);

  void stop_taking_calls() { context_.taking_calls = false; }
  bool is_taking_calls() const { return context_.taking_calls; }
  bool is_replying() const;
  void close_connections();

  /// Adds this loop's connections and counts, except those of the procedures.
  void add_to(ServerStatus& status) const;

  transport::ChannelFactory& factory_for(Transport kind);
  Dispatcher& dispatcher() { return *dispatcher_; }
  ConnectionLog& log() { return log_; }
  ConnectionWatch& watch() { return watch_; }

 private:
  struct Member {
    Transport kind = Transport::rdma;
    Assignment assignment;
    std::unique_ptr<ServerConnection> connection;
  };

  /// The first loop writes every record of an opening or a close, since an outage that begins on
  /// one loop may end on another.
  void write_log(ServerConnection::LogWriter writer);

  void on_opened(ConnectionId id);
  void on_closed(ConnectionId id);
  void close(ConnectionId id, const Fault& fault);

  SharedServer& server_;
  std::size_t index_;
  Environment environment_;
  ConnectionLog log_;
  ConnectionWatch watch_;
  std::shared_ptr<Dispatcher> dispatcher_;
  ServerConnection::Context context_;
  Xid next_xid_;

  // Each of these uses those before it.
  std::map<Transport, std::unique_ptr<transport::ChannelFactory>> factories_;
  DeferredDeleter deleter_;
  std::map<ConnectionId, Member> connections_;
};

/// How a reverse call ends that has no connection to go on.
Error connection_is_closed();

}  // namespace rpcrdma::rpc
