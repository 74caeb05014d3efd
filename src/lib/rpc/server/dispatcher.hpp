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

/// What a run-once call needs to have its reply kept.
struct Keeping {
  CallKey key;
  ReplyCache::Slot slot = 0;
  TimePoint began;
  std::shared_ptr<ReplyJournal> journal;  ///< May be null.
};

/// Runs incoming calls, on either end of a connection, and gives each exactly one answer.
/// Requests hold it weakly, so make it with std::make_shared.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  Dispatcher(Scheduler& scheduler, ConnectionLog& log) : scheduler_(scheduler), log_(log) {}

  void add(Program program);
  void add_for_others(Procedure procedure);
  RestoredReplies record_replies(std::span<const std::span<const std::byte>> earlier,
                                 ReplyRecorder recorder);

  /// `close` ends a connection that its client has given up, so that no further call comes from it.
  void answer_introductions(std::optional<introduction::Token> own,
                            Function<void(ConnectionId)> close) {
    token_ = own;
    close_ = std::move(close);
  }

  /// Replies go only to connections that are attached. The rest are kept, if run-once, or dropped.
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
  const Orphans& orphans() const { return orphans_; }
  std::uint64_t calls() const { return calls_; }
  std::uint64_t duplicates() const { return duplicates_; }
  const CallStatistics& statistics() const { return statistics_; }

 private:
  struct Route {
    ConnectionId connection = 0;
    transport::Ticket ticket = 0;
  };

  struct Attachment {
    transport::Channel* channel = nullptr;
    std::optional<std::uint32_t> first_procedure;
    std::optional<Address> alias;  ///< Of a client that has introduced itself.
    ConnectionId clients_id = 0;   ///< What that client calls the connection.
  };

  /// Notes the call, and tells whether its connection began as that of a client that resends.
  bool began_with_greeting(ConnectionId connection, const DecodedCall& call);

  /// True if the call was an introduction, and has been answered.
  bool take_introduction(const DecodedCall& call, Route route);
  std::optional<Address> alias_on(ConnectionId connection) const;

  Result<const Procedure*, Buffer> find_procedure(const DecodedCall& call) const;
  bool absorb_duplicate(const CallKey& key, Route route);
  void send(Route route, Message reply);

  Scheduler& scheduler_;
  ConnectionLog& log_;
  Procedure for_others_;
  std::optional<introduction::Token> token_;
  Function<void(ConnectionId)> close_;
  std::map<std::uint32_t, std::map<std::uint32_t, Program>> programs_;  ///< By number and version.
  std::unordered_map<ConnectionId, Attachment> channels_;

  /// Run-once calls that are running, with the copies that wait for their reply.
  std::map<CallKey, std::vector<Route>> in_progress_;
  ReplyCache cache_{{}};
  std::shared_ptr<ReplyJournal> journal_;  ///< Only if replies are recorded.

  Orphans orphans_;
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
  transport::Ticket ticket = 0;
  rpc::DecodedCall call;
  std::optional<rpc::Keeping> keeping;  ///< Run-once calls only.
  Buffer bulk_room;
  rpc::Tally tally;
  std::size_t weight = 0;  ///< About the memory that it holds while it runs.
  std::uint32_t credits = 1;
  std::string problem;  ///< Why the library refused it after all, for the log.
};

}  // namespace rpcrdma::detail
