// SEQUENCE (RFC 8881 §18.46) and the session's reply cache (§2.10.6), which does for NFSv4.1 what
// the duplicate request cache (DRC) does for NFSv3. A COMPOUND acquires its slot here, a
// retransmission gets the cached reply, and sa_cachethis decides whether a large reply is cached.

#include "server/v4/engine.hpp"

namespace rpcrdma::server::v4 {
namespace {

constexpr std::size_t kCallHeaderSize = 10 * kWord;
constexpr std::size_t kReplyHeaderSize = 6 * kWord;
constexpr std::size_t kSequenceReplySize = 11 * kWord;

std::size_t call_size(const Request& request) {
  const auto& claimed = request.credentials();
  return kCallHeaderSize + request.arguments().size() +
         (claimed ? (5 + claimed->groups.size()) * kWord + xdr_padded(request.machine_name().size())
                  : 0);
}

/// Bulk items may be in registered memory, which a slot must not hold on to.
Message copy_for_slot(const Message& reply) {
  Message cached{.stream = reply.stream.share()};
  for (const BulkItem& item : reply.bulk) {
    cached.bulk.push_back({item.position, Buffer::copy_of(item.data.bytes())});
  }
  return cached;
}

}  // namespace

std::uint64_t CompoundRun::fingerprint(XdrReader rest) const {
  constexpr std::uint64_t kFnvPrime = 0x100'0000'01b3;
  constexpr int kWords = 8;
  const auto& claimed = call_.caller.claimed;
  std::uint64_t hash = std::uint64_t{claimed ? claimed->uid : 0} << 32 | count_;
  for (int word = 0; word < kWords; ++word) {
    hash = (hash ^ rest.get_u32()) * kFnvPrime;
  }
  return hash;
}

std::optional<CompoundRun::Stop> CompoundRun::acquire_slot(CompoundRunPointer& self) {
  XdrReader rest = reader_;
  const auto arguments = nfs::decode<wire::Sequence::Arguments>(rest);
  if (!arguments) {
    return fail_with(Status::badxdr);
  }
  const std::size_t used_space = kReplyHeaderSize + writer_.size() + kSequenceReplySize;
  state::SequenceCall incoming{*arguments,
                               call_.request.connection(),
                               count_,
                               call_size(call_.request),
                               used_space + (count_ > 1 ? kFailureSize : 0),
                               fingerprint(rest),
                               began_};
  state::SequenceOutcome outcome = service_.state_manager.acquire_slot(incoming);
  if (outcome.kind == state::SequenceOutcome::Kind::running) {
    incoming.park = [&self]() -> Task {
      return [copy = std::move(self)]() mutable {
        advance(std::move(copy), Thread::other_nonblocking);
      };
    };
    outcome = service_.state_manager.acquire_slot(incoming);
  }
  if (outcome.kind == state::SequenceOutcome::Kind::parked) {
    return Stop::parked;  // Another thread may already be running the call.
  }
  reader_ = rest;
  return apply_sequence(outcome, incoming, used_space);
}

std::optional<CompoundRun::Stop> CompoundRun::apply_sequence(state::SequenceOutcome& outcome,
                                                             const state::SequenceCall& incoming,
                                                             std::size_t used_space) {
  using Kind = state::SequenceOutcome::Kind;
  is_duplicate_ = outcome.kind == Kind::answered || outcome.kind == Kind::running;
  if (is_duplicate_) {
    service_.statistics.count_duplicate();
  }
  if (outcome.results.status == Status::badsession) {
    outcome.reply = service_.journal.lookup(incoming.arguments.slot, incoming.fingerprint);
  }
  if (!outcome.reply && (outcome.kind == Kind::refused || outcome.kind == Kind::running)) {
    return fail_with(outcome.kind == Kind::refused ? outcome.results.status : Status::delay);
  }
  if (outcome.reply) {
    call_.request.reply(std::move(*outcome.reply));
    return Stop::answered;
  }
  if (outcome.kind == Kind::fresh) {
    call_.slot_ref = std::move(outcome.slot_ref);
    const wire::ChannelAttrs& limits = call_.slot_ref->binding->table->limits;
    call_.caller.client = call_.slot_ref->client;
    slot_use_ = incoming.arguments.slot;
    fingerprint_ = incoming.fingerprint;
    session_slots_ = limits.maxrequests;
    cachethis_ = incoming.arguments.cachethis;
    cache_limit_ = limits.maxresponsesize_cached;
    const bool cache_binds = cachethis_ && cache_limit_ < limits.maxresponsesize;
    reply_space_left_ = (cache_binds ? cache_limit_ : limits.maxresponsesize) - used_space;
    call_.too_big = cache_binds ? Status::rep_too_big_to_cache : Status::rep_too_big;
  }
  nfs::Encoder{writer_}(opcode_, outcome.results);
  if (++done_ == count_) {
    return finish(Status::ok);
  }
  read_opcode();
  return call_.slot_ref ? std::nullopt : std::optional(fail_with(Status::retry_uncached_rep));
}

void CompoundRun::release_slot(const Message& reply, Thread thread, TimePoint now) {
  if (const auto slot_ref = std::exchange(call_.slot_ref, std::nullopt)) {
    const bool caches =
        cachethis_ || (reply.bulk.empty() && kReplyHeaderSize + reply.size() <= cache_limit_);
    if (caches && call_.is_non_idempotent && thread == Thread::worker) {
      service_.journal.record(slot_use_, fingerprint_, reply);
    }
    auto cached = caches ? std::optional(copy_for_slot(reply)) : std::nullopt;
    if (const Task resume = state::release_slot(*slot_ref, std::move(cached), now)) {
      resume();
    }
  }
}

}  // namespace rpcrdma::server::v4
