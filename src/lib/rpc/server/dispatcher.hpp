#pragma once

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
  void attach(ConnectionId id, transport::Channel& channel) { channels_[id] = {&channel}; }
  void detach(ConnectionId id) {
    channels_.erase(id);
    orphans_.close(id);
  }

  void dispatch(const Origin& origin, transport::IncomingCall incoming);

  /// A refusal has no `result_bytes`.
  void complete(detail::RequestState& request, Message reply,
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

  struct Attachment {
    transport::Channel* channel = nullptr;
    std::optional<std::uint32_t> first_procedure;
    std::optional<Address> alias;   ///< Of a client that has introduced itself.
    ConnectionId id_at_client = 0;  ///< That client's own id for the connection.
  };

  /// Notes the call, and returns whether its connection began with a NULL call, as that of a client
  /// with calls to retransmit does.
  bool began_with_null(ConnectionId connection, const DecodedCall& call);

  /// True if the call was an introduction, and has been answered.
  bool take_introduction(const DecodedCall& call, ReplyTarget target);
  std::optional<Address> alias_on(ConnectionId connection) const;

  Result<const Procedure*, Buffer> find_procedure(const DecodedCall& call) const;
  bool answer_from_drc(const DrcKey& key, ReplyTarget target);
  void send(ReplyTarget target, Message reply);

  Scheduler& scheduler_;
  ConnectionLog& log_;
  Procedure for_others_;
  std::optional<introduction::InstanceId> instance_id_;
  Function<void(ConnectionId)> close_;
  std::map<std::uint32_t, std::map<std::uint32_t, Program>> programs_;  ///< By number and version.
  std::unordered_map<ConnectionId, Attachment> channels_;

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

struct RequestState {
  Scheduler& scheduler;
  std::weak_ptr<rpc::Dispatcher> dispatcher;  ///< Locked on the loop's thread only.
  rpc::Origin origin;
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
