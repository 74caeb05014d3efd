#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "lib/rpc/call_statistics.hpp"
#include "lib/rpc/connection_log.hpp"
#include "lib/rpc/drc/drc.hpp"
#include "lib/rpc/drc/drc_journal.hpp"
#include "lib/rpc/introduction.hpp"
#include "lib/rpc/rpc_message.hpp"
#include "lib/rpc/server/orphaned_calls.hpp"
#include "lib/transport/channel.hpp"
#include "rpcrdma/program.hpp"

namespace rpcrdma::rpc {

/// Where a call came from.
struct Origin {
  ConnectionId connection = 0;
  Transport transport = Transport::rdma;
  Address peer;
};

class Dispatcher;

/// What a dispatcher knows of one connection. The connection's requests share it, and may outlive
/// both. Off the loop's thread, only the constant members may be read.
struct Caller {
  Scheduler& scheduler;
  const Origin origin;
  Dispatcher& dispatcher;
  const std::weak_ptr<Dispatcher> dispatcher_lifetime;

  transport::Channel* channel = nullptr;  ///< Null once it is detached.
  std::size_t running_weight = 0;         ///< Of its calls that are running.
  std::optional<std::uint32_t> first_procedure;
  std::optional<Address> alias;   ///< Of a client that has introduced itself.
  ConnectionId id_at_client = 0;  ///< That client's own id for the connection.
};

/// The DRC entry that a non-idempotent call will fill when it is answered.
struct DrcReservation {
  DrcKey key;
  Drc::Index index = 0;
  TimePoint began;
  std::shared_ptr<DrcJournal> journal;  ///< May be null.
};

/// Runs incoming calls, on either end of a connection, and gives each exactly one answer. It
/// consults the duplicate request cache (DRC) for non-idempotent procedures. Requests hold it
/// weakly, so make it with std::make_shared.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  using RequestPointer = std::unique_ptr<detail::RequestState>;

  Dispatcher(Scheduler& scheduler, ConnectionLog& log) : scheduler_(scheduler), log_(log) {}

  void add(Program program);
  void add_for_others(Procedure procedure);
  RestoredReplies record_replies(std::span<const std::span<const std::byte>> earlier,
                                 ReplyRecorder recorder);

  /// `close` ends a connection that its client has abandoned, so that no further call comes from
  /// it.
  void answer_introductions(std::optional<introduction::InstanceId> own,
                            Function<void(ConnectionId)> close) {
    instance_id_ = own;
    close_ = std::move(close);
  }

  /// Replies go only to connections that are attached. Any other reply is dropped, though that of a
  /// non-idempotent call still enters the DRC.
  std::shared_ptr<Caller> attach(const Origin& origin, transport::Channel& channel);
  void detach(ConnectionId id);

  void dispatch(const std::shared_ptr<Caller>& caller, transport::IncomingCall&& incoming,
                TimePoint now);

  /// A refusal has no `result_bytes`. A reply that enters the DRC has its header in its body.
  void complete(RequestPointer request, RpcMessage&& reply,
                std::optional<std::size_t> result_bytes);

  bool records_replies() const { return journal_ != nullptr; }
  std::size_t running() const { return running_; }
  const OrphanedCalls& orphans() const { return orphans_; }
  std::uint64_t calls() const { return calls_; }
  std::uint64_t duplicates() const { return duplicates_; }
  const CallStatistics& statistics() const { return statistics_; }

 private:
  struct ReplyTarget {
    ConnectionId connection = 0;
    transport::RequestId request_id = 0;
  };

  struct Route {
    std::uint32_t program = 0;
    std::uint32_t version = 0;
    std::uint32_t number = 0;
    const Procedure* procedure = nullptr;
  };

  RequestPointer make_request();
  void recycle(RequestPointer&& request);

  /// The procedure that is to run the request. Null if it has been answered, or will be by the DRC.
  const Procedure* admit(detail::RequestState& request, Message&& call, TimePoint now);

  /// True if the call was an introduction, and has been answered.
  bool take_introduction(const detail::RequestState& request);

  Result<const Procedure*, Buffer> find_procedure(const DecodedCall& call);
  bool is_duplicate(detail::RequestState& request, const Procedure& procedure, TimePoint now);
  bool answer_from_drc(const DrcKey& key, ReplyTarget target);
  void enter_in_drc(const detail::RequestState& request, const Message& reply, TimePoint now);
  void send(ReplyTarget target, Message reply);

  Scheduler& scheduler_;
  ConnectionLog& log_;
  Procedure for_others_;
  std::optional<introduction::InstanceId> instance_id_;
  Function<void(ConnectionId)> close_;
  std::map<std::uint32_t, std::map<std::uint32_t, Program>> programs_;  ///< By number and version.
  std::array<Route, 32> recent_routes_{};  ///< By procedure number, to spare most lookups.
  std::unordered_map<ConnectionId, std::shared_ptr<Caller>> callers_;  ///< Those attached.
  std::vector<RequestPointer> spare_requests_;

  /// Non-idempotent calls that are running, with the retransmissions that wait for their reply.
  std::map<DrcKey, std::vector<ReplyTarget>> in_progress_;
  Drc drc_{{}};
  std::shared_ptr<DrcJournal> journal_;  ///< Only if replies are recorded.

  OrphanedCalls orphans_;
  CallStatistics statistics_;
  std::size_t running_ = 0;
  std::uint64_t calls_ = 0;
  std::uint64_t duplicates_ = 0;
};

}  // namespace rpcrdma::rpc

namespace rpcrdma::detail {

/// A running call. Its dispatcher uses it again for later calls.
struct RequestState {
  std::shared_ptr<rpc::Caller> caller;
  transport::RequestId request_id = 0;
  rpc::DecodedCall call;
  std::optional<rpc::DrcReservation> drc_reservation;  ///< Non-idempotent calls only.
  Buffer bulk_room;
  rpc::CallTimer call_timer;
  std::size_t weight = 0;  ///< Roughly the memory that the call holds while it runs.
  std::uint32_t credits = 1;
  std::string problem;  ///< Why the library refused it after all, for the log.
};

}  // namespace rpcrdma::detail
