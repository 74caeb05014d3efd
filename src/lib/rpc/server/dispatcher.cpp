#include "lib/rpc/server/dispatcher.hpp"

#include <algorithm>

#include "support/invariant.hpp"

namespace rpcrdma::rpc {
namespace {

/// The memory that any running call is taken to hold: its header, and what the library and the
/// application keep about it.
constexpr std::size_t kWeightOfAnyCall = 2048;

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

void Dispatcher::dispatch(const Origin& origin, transport::IncomingCall incoming) {
  ++calls_;
  const ReplyTarget target{origin.connection, incoming.request_id};
  Result<DecodedCall, Buffer> call = decode_call(std::move(incoming.message));
  if (!call) {
    send(target, {.stream = call.error().share()});
    return;
  }
  if (take_introduction(*call, target)) {
    return;
  }
  const bool began_as_retransmitter = began_with_null(origin.connection, *call);
  const Result<const Procedure*, Buffer> procedure = find_procedure(*call);
  if (!procedure) {
    send(target, {.stream = procedure.error().share()});
    return;
  }
  std::optional<DrcReservation> drc_reservation;
  if ((*procedure)->run_once) {
    const std::optional<Address> alias = alias_on(origin.connection);
    const DrcKey key = DrcKey::of(alias.value_or(origin.peer), *call);
    // A program that is served through `for_others_` may often repeat its arguments, and libtirpc
    // draws the XIDs of one process's handles from about 20 bits. So two distinct calls can have
    // the same key, and a match counts only if the connection shows other signs of retransmitting.
    const bool may_be_retransmission =
        *procedure != &for_others_ || began_as_retransmitter || alias;
    if (may_be_retransmission && answer_from_drc(key, target)) {
      ++duplicates_;
      return;
    }
    if (in_progress_.try_emplace(key).second) {
      drc_reservation = DrcReservation{key, drc_.allocate_index(), scheduler_.now(), journal_};
    }
  }
  ++running_;
  const std::size_t weight = kWeightOfAnyCall + call->arguments.size() + incoming.bulk_room.size();
  orphans_.begin(origin.connection, origin.peer, weight);
  // A peer chooses the numbers of other programs, and must not fill the table with them.
  const CallTimer call_timer =
      *procedure == &for_others_ ? CallTimer()
                                 : statistics_.begin(call->program, call->version, call->procedure,
                                                     call->arguments.size(), scheduler_.now());
  (*procedure)
      ->handler(Request(std::make_unique<detail::RequestState>(detail::RequestState{
          scheduler_, weak_from_this(), origin, incoming.request_id, std::move(*call),
          std::move(drc_reservation), std::move(incoming.bulk_room), call_timer, weight,
          incoming.credits})));
}

bool Dispatcher::take_introduction(const DecodedCall& call, ReplyTarget target) {
  if (call.program != introduction::kProgram || call.version != introduction::kVersion ||
      call.procedure != introduction::kProcedure || !instance_id_) {
    return false;
  }
  const std::optional<introduction::Arguments> theirs =
      introduction::decode_arguments(call.arguments);
  const auto found = channels_.find(target.connection);
  if (!theirs || found == channels_.end()) {
    return false;
  }
  const Address alias = introduction::alias_of(theirs->client);
  found->second.alias = alias;
  found->second.id_at_client = theirs->connection;
  std::vector<ConnectionId> abandoned;
  for (const auto& [id, other] : channels_) {
    if (other.alias == alias && id != target.connection &&
        theirs->live.has_abandoned(other.id_at_client)) {
      abandoned.push_back(id);
    }
  }
  std::ranges::sort(abandoned);
  for (const ConnectionId id : abandoned) {
    close_(id);
  }
  send(target, encode_success(call.xid, introduction::encode(*instance_id_)));
  return true;
}

std::optional<Address> Dispatcher::alias_on(ConnectionId connection) const {
  const auto found = channels_.find(connection);
  return found == channels_.end() ? std::nullopt : found->second.alias;
}

bool Dispatcher::began_with_null(ConnectionId connection, const DecodedCall& call) {
  const auto found = channels_.find(connection);
  if (found == channels_.end()) {
    return false;
  }
  std::optional<std::uint32_t>& first = found->second.first_procedure;
  first = first.value_or(call.procedure);
  return first == 0U;
}

Result<const Procedure*, Buffer> Dispatcher::find_procedure(const DecodedCall& call) const {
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
  return &procedure->second;
}

bool Dispatcher::answer_from_drc(const DrcKey& key, ReplyTarget target) {
  if (const auto found = in_progress_.find(key); found != in_progress_.end()) {
    // Each retransmission that stays holds a credit of a live connection, which bounds the list.
    std::erase_if(found->second,
                  [&](ReplyTarget copy) { return !channels_.contains(copy.connection); });
    found->second.push_back(target);
    return true;
  }
  std::optional<Message> reply = drc_.lookup(key, target.connection, scheduler_.now());
  if (reply) {
    send(target, std::move(*reply));
  }
  return reply.has_value();
}

void Dispatcher::complete(detail::RequestState& request, Message reply,
                          std::optional<std::size_t> result_bytes) {
  --running_;
  orphans_.end(request.origin.connection, request.weight);
  request.call_timer.end(result_bytes, scheduler_.now());
  if (!request.problem.empty()) {
    const Origin& origin = request.origin;
    log_.call_failed({.id = origin.connection, .transport = origin.transport, .peer = origin.peer},
                     request.call.xid, "a call", request.problem);
  }
  if (const std::optional<DrcReservation>& drc_reservation = request.drc_reservation) {
    const std::vector<ReplyTarget> copies =
        std::move(in_progress_.extract(drc_reservation->key).mapped());
    const ConnectionId latest =
        copies.empty() ? request.origin.connection : copies.back().connection;
    drc_.insert(drc_reservation->key, reply, latest, scheduler_.now(), drc_reservation->index);
    for (const ReplyTarget copy : copies) {
      send(copy, reply.share());
    }
  }
  send({request.origin.connection, request.request_id}, std::move(reply));
}

void Dispatcher::send(ReplyTarget target, Message reply) {
  if (const auto found = channels_.find(target.connection); found != channels_.end()) {
    found->second.channel->send_reply(target.request_id, std::move(reply));
  }
}

}  // namespace rpcrdma::rpc
