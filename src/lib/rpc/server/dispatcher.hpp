#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "lib/base/mailbox.hpp"
#include "lib/rpc/call_statistics.hpp"
#include "lib/rpc/connection_log.hpp"
#include "lib/rpc/drc/drc.hpp"
#include "lib/rpc/drc/drc_journal.hpp"
#include "lib/rpc/introduction.hpp"
#include "lib/rpc/rpc_message.hpp"
#include "lib/rpc/server/introduced_clients.hpp"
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
struct SharedDispatch;

/// What a dispatcher knows of one connection. The connection's requests share it, and may outlive
/// both. Off the loop's thread, only the constant members may be read.
struct Caller {
  Scheduler& scheduler;
  const std::shared_ptr<Mailbox> mailbox;  ///< The dispatcher's.
  const std::shared_ptr<SharedDispatch> shared;
  const Origin origin;
  Dispatcher& dispatcher;
  const std::weak_ptr<Dispatcher> dispatcher_lifetime;

  transport::Channel* channel = nullptr;  ///< Null once it is detached.
  std::size_t running_weight = 0;         ///< Of its calls that are running.
  std::optional<std::uint32_t> first_procedure;
  std::optional<Address> alias;  ///< Of a client that has introduced itself.
};

/// The DRC entry that a non-idempotent call will fill when it is answered.
struct DrcReservation {
  DrcKey key;
  Drc::Index index = 0;
  TimePoint began;
  DrcJournal* journal = nullptr;  ///< The caller keeps it alive.
};

/// What the dispatchers of a server's loops have in common.
struct SharedDispatch {
  explicit SharedDispatch(std::size_t loops = 1, std::size_t orphan_bytes = SIZE_MAX)
      : drc({}, loops), orphans(orphan_bytes) {}

  Drc drc;
  OrphanedCalls orphans;
  IntroducedClients introduced;
  std::unique_ptr<DrcJournal> journal;  ///< Only if replies are recorded. Set before any call.
};

/// Runs one loop's incoming calls, on either end of a connection, and gives each exactly one
/// answer. It consults the duplicate request cache (DRC) for non-idempotent procedures. Requests
/// hold it weakly, so make it with std::make_shared.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  using RequestPointer = std::unique_ptr<detail::RequestState>;

  Dispatcher(std::shared_ptr<Mailbox> mailbox, ConnectionLog& log,
             std::shared_ptr<SharedDispatch> shared)
      : scheduler_(mailbox->loop()),
        mailbox_(std::move(mailbox)),
        log_(log),
        shared_(std::move(shared)) {}

  /// One that shares nothing, as a client's.
  Dispatcher(Scheduler& scheduler, ConnectionLog& log)
      : Dispatcher(std::make_shared<Mailbox>(scheduler), log, std::make_shared<SharedDispatch>()) {}

  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() { mailbox_->close(); }

  void add(const std::shared_ptr<const Program>& program);
  void add_for_others(std::shared_ptr<const Procedure> procedure);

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

  std::size_t running() const { return running_; }
  const OrphanedCalls& orphans() const { return shared_->orphans; }
  std::uint64_t calls() const { return calls_; }
  std::uint64_t duplicates() const { return duplicates_; }
  const CallStatistics& statistics() const { return statistics_; }

 private:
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
  void enter_in_drc(const detail::RequestState& request, const Message& reply, TimePoint now);
  void close_then_answer(const std::vector<std::shared_ptr<Caller>>& abandoned,
                         const detail::RequestState& introduction);
  void forget_alias(Caller& caller);

  Scheduler& scheduler_;
  std::shared_ptr<Mailbox> mailbox_;
  ConnectionLog& log_;
  std::shared_ptr<SharedDispatch> shared_;
  std::shared_ptr<const Procedure> for_others_;
  const Procedure null_procedure_{[](Request request) { request.reply({}); }};
  std::optional<introduction::InstanceId> instance_id_;
  Function<void(ConnectionId)> close_;
  /// By number and version.
  std::map<std::uint32_t, std::map<std::uint32_t, std::shared_ptr<const Program>>> programs_;
  std::array<Route, 32> recent_routes_{};  ///< By procedure number, to spare most lookups.
  std::unordered_map<ConnectionId, std::shared_ptr<Caller>> callers_;  ///< Those attached.
  std::vector<RequestPointer> spare_requests_;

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
  TimePoint arrived_by;
  std::string problem;  ///< Why the library refused it after all, for the log.
};

}  // namespace rpcrdma::detail
