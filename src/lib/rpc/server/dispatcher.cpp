#include "lib/rpc/server/dispatcher.hpp"

#include <algorithm>

#include "lib/base/recycling.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::rpc {
namespace {

/// The memory that any running call is taken to hold: its header, and what the library and the
/// application keep about it.
constexpr std::size_t kWeightOfAnyCall = 2048;

constexpr std::size_t kMostSpareRequests = 1024;

}  // namespace

void Dispatcher::add(Program program) {
  program.procedures.try_emplace(0, Procedure{[](Request request) { request.reply({}); }});
  auto& versions = programs_[program.number];
  const std::uint32_t version = program.version;
  const bool is_new = versions.try_emplace(version, std::move(program)).second;
  invariant(is_new, "each version of a program is served once");
}

void Dispatcher::add_for_others(Procedure procedure) {
  invariant(!for_others_.handler, "other programs are given one handler");
  for_others_ = std::move(procedure);
}

RestoredReplies Dispatcher::record_replies(std::span<const std::span<const std::byte>> earlier,
                                           ReplyRecorder recorder) {
  invariant(recorder && !journal_ && calls_ == 0, "replies get one recorder, before any call");
  journal_ = std::make_shared<DrcJournal>(std::move(recorder));
  return journal_->restore(earlier, drc_, scheduler_.now());
}

std::shared_ptr<Caller> Dispatcher::attach(const Origin& origin, transport::Channel& channel) {
  return callers_[origin.connection] = std::make_shared<Caller>(
             Caller{scheduler_, origin, *this, weak_from_this(), &channel});
}

void Dispatcher::detach(ConnectionId id) {
  if (const auto node = callers_.extract(id)) {
    Caller& caller = *node.mapped();
    caller.channel = nullptr;
    orphans_.add(caller.origin.peer, caller.running_weight);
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
  // A peer chooses the numbers of other programs, and must not fill the table with them.
  if (procedure != &for_others_) {
    request->call_timer =
        statistics_.begin(call.program, call.version, call.procedure, argument_bytes, now);
  }
  procedure->handler(Request(std::move(request)));
}

const Procedure* Dispatcher::admit(detail::RequestState& request, Message&& call, TimePoint now) {
  Caller& caller = *request.caller;
  const ReplyTarget target{caller.origin.connection, request.request_id};
  if (const Result<void, Buffer> decoded = decode_call(std::move(call), request.call); !decoded) {
    send(target, {.stream = decoded.error().share()});
    return nullptr;
  }
  if (request.call.program == introduction::kProgram && take_introduction(request)) {
    return nullptr;
  }
  caller.first_procedure = caller.first_procedure.value_or(request.call.procedure);
  const Result<const Procedure*, Buffer> procedure = find_procedure(request.call);
  if (!procedure) {
    send(target, {.stream = procedure.error().share()});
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
      &procedure != &for_others_ || caller.first_procedure == 0U || caller.alias;
  if (may_be_retransmission &&
      answer_from_drc(key, {caller.origin.connection, request.request_id})) {
    ++duplicates_;
    return true;
  }
  if (in_progress_.try_emplace(key).second) {
    request.drc_reservation = DrcReservation{key, drc_.allocate_index(), now, journal_};
  }
  return false;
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
  caller.alias = introduction::alias_of(theirs->client);
  caller.id_at_client = theirs->connection;
  std::vector<ConnectionId> abandoned;
  for (const auto& [id, other] : callers_) {
    if (other->alias == caller.alias && other.get() != &caller &&
        theirs->live.has_abandoned(other->id_at_client)) {
      abandoned.push_back(id);
    }
  }
  std::ranges::sort(abandoned);
  for (const ConnectionId id : abandoned) {
    close_(id);
  }
  send({caller.origin.connection, request.request_id},
       prepend(encode_success(call.xid), introduction::encode(*instance_id_)));
  return true;
}

Result<const Procedure*, Buffer> Dispatcher::find_procedure(const DecodedCall& call) {
  Route& recent = recent_routes_[call.procedure % recent_routes_.size()];
  if (recent.procedure != nullptr && recent.number == call.procedure &&
      recent.program == call.program && recent.version == call.version) {
    return recent.procedure;
  }
  const auto program = programs_.find(call.program);
  if (program == programs_.end() && for_others_.handler) {
    return &for_others_;
  }
  if (program == programs_.end()) {
    return encode_no_program(call.xid);
  }
  const auto& versions = program->second;
  const auto version = versions.find(call.version);
  if (version == versions.end()) {
    return encode_no_version(call.xid, versions.begin()->first, versions.rbegin()->first);
  }
  const auto procedure = version->second.procedures.find(call.procedure);
  if (procedure == version->second.procedures.end() || !procedure->second.handler) {
    return encode_no_procedure(call.xid);
  }
  recent = {call.program, call.version, call.procedure, &procedure->second};
  return recent.procedure;
}

bool Dispatcher::answer_from_drc(const DrcKey& key, ReplyTarget target) {
  if (const auto found = in_progress_.find(key); found != in_progress_.end()) {
    // Each retransmission that stays holds a credit of a live connection, which bounds the list.
    std::erase_if(found->second,
                  [&](ReplyTarget copy) { return !callers_.contains(copy.connection); });
    found->second.push_back(target);
    return true;
  }
  std::optional<Message> reply = drc_.lookup(key, target.connection, scheduler_.now());
  if (reply) {
    send(target, std::move(*reply));
  }
  return reply.has_value();
}

void Dispatcher::complete(RequestPointer request, RpcMessage&& reply,
                          std::optional<std::size_t> result_bytes) {
  Caller& caller = *request->caller;
  const Origin& origin = caller.origin;
  const TimePoint now = scheduler_.now();
  --running_;
  caller.running_weight -= request->weight;
  if (caller.channel == nullptr) {
    orphans_.remove(origin.peer, request->weight);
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
  const std::vector<ReplyTarget> copies = std::move(in_progress_.extract(reservation.key).mapped());
  const ConnectionId latest =
      copies.empty() ? request.caller->origin.connection : copies.back().connection;
  drc_.insert(reservation.key, reply, latest, now, reservation.index);
  for (const ReplyTarget copy : copies) {
    send(copy, reply.share());
  }
}

void Dispatcher::send(ReplyTarget target, Message reply) {
  if (const auto found = callers_.find(target.connection); found != callers_.end()) {
    found->second->channel->send_reply(target.request_id, {.body = std::move(reply)});
  }
}

}  // namespace rpcrdma::rpc
