#include "lib/rpc/server/dispatcher.hpp"

#include <utility>

#include "lib/base/recycling.hpp"
#include "lib/fabric/arrival_batch.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::rpc {
namespace {

/// The memory that any running call is taken to hold: its header, and what the library and the
/// application keep about it.
constexpr std::size_t kWeightOfAnyCall = 2048;

constexpr std::size_t kMostSpareRequests = 1024;

/// On the caller's loop.
void send_to(const Caller& caller, transport::RequestId request_id, Message reply) {
  if (caller.channel != nullptr) {
    caller.channel->send_reply(request_id, {.body = std::move(reply)});
  }
}

/// From any thread.
void post_to(const std::shared_ptr<Caller>& caller, transport::RequestId request_id,
             Message reply) {
  caller->mailbox->post([caller, request_id, message = std::move(reply)]() mutable {
    send_to(*caller, request_id, std::move(message));
  });
}

/// A reply that leaves when the last loop that shares this object has let go of it.
struct WithheldReply {
  ~WithheldReply() { post_to(caller, request_id, std::move(reply)); }

  std::shared_ptr<Caller> caller;
  transport::RequestId request_id = 0;
  Message reply;
};

}  // namespace

void Dispatcher::add(const std::shared_ptr<const Program>& program) {
  const bool is_new = programs_[program->number].try_emplace(program->version, program).second;
  invariant(is_new, "each version of a program is served once");
}

void Dispatcher::add_for_others(std::shared_ptr<const Procedure> procedure) {
  invariant(!for_others_, "other programs are given one handler");
  for_others_ = procedure->handler ? std::move(procedure) : nullptr;
}

std::shared_ptr<Caller> Dispatcher::attach(const Origin& origin, transport::Channel& channel) {
  return callers_[origin.connection] = std::make_shared<Caller>(
             Caller{scheduler_, mailbox_, shared_, origin, *this, weak_from_this(), &channel});
}

void Dispatcher::detach(ConnectionId id) {
  if (const auto node = callers_.extract(id)) {
    Caller& caller = *node.mapped();
    caller.channel = nullptr;
    forget_alias(caller);
    shared_->orphans.add(caller.origin.peer, caller.running_weight);
  }
}

void Dispatcher::forget_alias(Caller& caller) {
  if (const std::optional<Address> alias = std::exchange(caller.alias, std::nullopt)) {
    shared_->introduced.remove(*alias, caller.origin.connection);
  }
}

Dispatcher::RequestPointer Dispatcher::make_request() {
  if (spare_requests_.empty()) {
    return std::make_unique<detail::RequestState>();
  }
  RequestPointer request = std::move(spare_requests_.back());
  spare_requests_.pop_back();
  return request;
}

/// The request must hold no buffer.
void Dispatcher::recycle(RequestPointer&& request) {
  if (kReusesMemory && spare_requests_.size() < kMostSpareRequests) {
    spare_requests_.push_back(std::move(request));
  }
}

void Dispatcher::dispatch(const std::shared_ptr<Caller>& caller, transport::IncomingCall&& incoming,
                          TimePoint now) {
  ++calls_;
  RequestPointer request = make_request();
  request->caller = caller;
  request->request_id = incoming.request_id;
  const Procedure* procedure = admit(*request, std::move(incoming.message), now);
  if (procedure == nullptr) {
    return;
  }
  const DecodedCall& call = request->call;
  const std::size_t argument_bytes = call.arguments.size();
  ++running_;
  request->weight = kWeightOfAnyCall + argument_bytes + incoming.bulk_room.size();
  caller->running_weight += request->weight;
  request->bulk_room = std::move(incoming.bulk_room);
  request->credits = incoming.credits;
  request->arrived_by = fabric::ArrivalBatch::arrived_by(now);
  // A peer chooses the numbers of other programs, and must not fill the table with them.
  if (procedure != for_others_.get()) {
    request->call_timer =
        statistics_.begin(call.program, call.version, call.procedure, argument_bytes, now);
  }
  procedure->handler(Request(std::move(request)));
}

const Procedure* Dispatcher::admit(detail::RequestState& request, Message&& call, TimePoint now) {
  Caller& caller = *request.caller;
  if (const Result<void, Buffer> decoded = decode_call(std::move(call), request.call); !decoded) {
    send_to(caller, request.request_id, {.stream = decoded.error().share()});
    return nullptr;
  }
  if (request.call.program == introduction::kProgram && take_introduction(request)) {
    return nullptr;
  }
  caller.first_procedure = caller.first_procedure.value_or(request.call.procedure);
  const Result<const Procedure*, Buffer> procedure = find_procedure(request.call);
  if (!procedure) {
    send_to(caller, request.request_id, {.stream = procedure.error().share()});
    return nullptr;
  }
  return (*procedure)->run_once && is_duplicate(request, **procedure, now) ? nullptr : *procedure;
}

/// Hands a retransmission to the DRC, and reserves an entry there for any other call.
bool Dispatcher::is_duplicate(detail::RequestState& request, const Procedure& procedure,
                              TimePoint now) {
  const Caller& caller = *request.caller;
  const DrcKey key = DrcKey::of(caller.alias.value_or(caller.origin.peer), request.call);
  // A program that is served through `for_others_` may often repeat its arguments, and libtirpc
  // draws the XIDs of one process's handles from about 20 bits. So two distinct calls can have
  // the same key, and a match counts only if the connection shows other signs of retransmitting:
  // a client with calls to retransmit begins with a NULL call, or with an introduction.
  const bool may_be_retransmission =
      &procedure != for_others_.get() || caller.first_procedure == 0U || caller.alias;
  Drc::Lookup found =
      shared_->drc.begin(key, {caller.origin.connection, request.request_id, request.caller}, now,
                         may_be_retransmission);
  if (found.reply) {
    send_to(caller, request.request_id, std::move(*found.reply));
  } else if (found.index) {
    request.drc_reservation = DrcReservation{key, *found.index, now, shared_->journal.get()};
  }
  duplicates_ += found.is_duplicate ? 1 : 0;
  return found.is_duplicate;
}

bool Dispatcher::take_introduction(const detail::RequestState& request) {
  const DecodedCall& call = request.call;
  if (call.version != introduction::kVersion || call.procedure != introduction::kProcedure ||
      !instance_id_) {
    return false;
  }
  const std::optional<introduction::Arguments> theirs =
      introduction::decode_arguments(call.arguments);
  if (!theirs) {
    return false;
  }
  Caller& caller = *request.caller;
  const Address alias = introduction::alias_of(theirs->client);
  if (caller.alias != alias) {
    forget_alias(caller);
    caller.alias = alias;
  }
  close_then_answer(
      shared_->introduced.introduce(alias, caller.origin.connection, request.caller, *theirs),
      request);
  return true;
}

/// The answer promises that no further call comes from the abandoned connections, on any loop.
void Dispatcher::close_then_answer(const std::vector<std::shared_ptr<Caller>>& abandoned,
                                   const detail::RequestState& introduction) {
  Message reply =
      prepend(encode_success(introduction.call.xid), introduction::encode(*instance_id_));
  std::shared_ptr<WithheldReply> withheld;
  for (const std::shared_ptr<Caller>& other : abandoned) {
    if (other->mailbox == mailbox_) {
      close_(other->origin.connection);
      continue;
    }
    if (!withheld) {
      withheld.reset(
          new WithheldReply{introduction.caller, introduction.request_id, reply.share()});
    }
    other->mailbox->post([other, withheld] {
      if (other->channel != nullptr) {
        other->dispatcher.close_(other->origin.connection);
      }
    });
  }
  if (!withheld) {
    send_to(*introduction.caller, introduction.request_id, std::move(reply));
  }
}

Result<const Procedure*, Buffer> Dispatcher::find_procedure(const DecodedCall& call) {
  Route& recent = recent_routes_[call.procedure % recent_routes_.size()];
  if (recent.procedure != nullptr && recent.number == call.procedure &&
      recent.program == call.program && recent.version == call.version) {
    return recent.procedure;
  }
  const auto program = programs_.find(call.program);
  if (program == programs_.end() && for_others_) {
    return for_others_.get();
  }
  if (program == programs_.end()) {
    return encode_no_program(call.xid);
  }
  const auto& versions = program->second;
  const auto version = versions.find(call.version);
  if (version == versions.end()) {
    return encode_no_version(call.xid, versions.begin()->first, versions.rbegin()->first);
  }
  const auto& procedures = version->second->procedures;
  const auto listed = procedures.find(call.procedure);
  if (listed == procedures.end() ? call.procedure != 0 : !listed->second.handler) {
    return encode_no_procedure(call.xid);
  }
  recent = {call.program, call.version, call.procedure,
            listed == procedures.end() ? &null_procedure_ : &listed->second};
  return recent.procedure;
}

void Dispatcher::complete(RequestPointer request, RpcMessage&& reply,
                          std::optional<std::size_t> result_bytes) {
  Caller& caller = *request->caller;
  const Origin& origin = caller.origin;
  const TimePoint now = scheduler_.now();
  --running_;
  caller.running_weight -= request->weight;
  if (caller.channel == nullptr) {
    shared_->orphans.remove(origin.peer, request->weight);
  }
  request->call_timer.end(result_bytes, now);
  if (!request->problem.empty()) {
    log_.call_failed({.id = origin.connection, .transport = origin.transport, .peer = origin.peer},
                     request->call.xid, "a call", std::exchange(request->problem, {}));
  }
  if (request->drc_reservation) {
    enter_in_drc(*request, reply.body, now);
    request->drc_reservation.reset();
  }
  if (caller.channel != nullptr) {
    caller.channel->send_reply(request->request_id, std::move(reply));
  }
  recycle(std::move(request));
}

/// Also answers the retransmissions that have waited for the reply.
void Dispatcher::enter_in_drc(const detail::RequestState& request, const Message& reply,
                              TimePoint now) {
  const DrcReservation& reservation = *request.drc_reservation;
  for (const Drc::Transmission& copy : shared_->drc.insert(
           reservation.key, reply, request.caller->origin.connection, now, reservation.index)) {
    const std::shared_ptr<Caller> caller = copy.caller.lock();
    if (caller && caller->mailbox == mailbox_) {
      send_to(*caller, copy.request_id, reply.share());
    } else if (caller) {
      post_to(caller, copy.request_id, reply.share());
    }
  }
}

}  // namespace rpcrdma::rpc
