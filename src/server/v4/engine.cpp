// The life of a COMPOUND (RFC 8881 §16.2). It starts on the loop, takes its slot, and runs one
// operation after another for as long as none needs to wait. Then it moves to a worker in the lane
// of its current file's export, and moves again only if it crosses into another export. Whoever
// runs its last operation leaves the reply in the slot, and sends it.

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "server/v4/ops/state_operations.hpp"
#include "server/v4/service.hpp"
#include "support/printable.hpp"

namespace rpcrdma::server::v4 {
namespace {

constexpr std::size_t kWord = 4;
constexpr std::size_t kCallHeaderSize = 10 * kWord;
constexpr std::size_t kReplyHeaderSize = 6 * kWord;
constexpr std::size_t kSequenceReplySize = 11 * kWord;

/// An opcode, a status, and SETATTR's empty bitmap.
constexpr std::size_t kFailureSize = 3 * kWord;

/// With less room, an operation that changes something is refused before it does.
constexpr std::size_t kLeastRoomForChange = 16 * kWord;

/// For the few operations that need no session. Each must come alone.
constexpr std::size_t kRoomWithoutSession = 4096;

/// For operations that may wait for the state directory. No export is likely to have this number.
constexpr std::uint64_t kLaneWithoutFile = ~std::uint64_t{1};

bool needs_no_session(wire::Opcode opcode) {
  using enum wire::Opcode;
  return opcode == exchange_id || opcode == create_session || opcode == destroy_session ||
         opcode == destroy_clientid || opcode == bind_conn_to_session;
}

Status check_header(const wire::CompoundCall& header) {
  if (header.minorversion != 1 && header.minorversion != 2) {
    return Status::minor_vers_mismatch;
  }
  const bool is_ascii =
      std::ranges::all_of(header.tag, [](char byte) { return (byte & 0x80) == 0; });
  return is_ascii || printable(header.tag) == header.tag ? Status::ok : Status::inval;
}

/// What a call that ends with this status had too much of, or null.
const char* excess_of(Status status) {
  switch (status) {
    case Status::too_many_ops:
      return "more operations";
    case Status::req_too_big:
      return "more bytes";
    case Status::rep_too_big:
    case Status::rep_too_big_to_cache:
      return "a longer reply";
    case Status::badslot:
      return "a higher slot";
    default:
      return nullptr;
  }
}

std::size_t call_size(const Request& request) {
  const auto& claimed = request.credentials();
  return kCallHeaderSize + request.arguments().size() +
         (claimed ? (5 + claimed->groups.size()) * kWord + xdr_padded(request.machine_name().size())
                  : 0);
}

/// Bulk items may be in registered memory, which a slot must not hold on to.
Message copy_for_slot(const Message& reply) {
  Message kept{.stream = reply.stream.share()};
  for (const BulkItem& item : reply.bulk) {
    kept.bulk.push_back({item.position, Buffer::copy_of(item.data.bytes())});
  }
  return kept;
}

class Run;
using RunPointer = std::unique_ptr<Run>;

enum class Thread : std::uint8_t {
  loop,
  passing,  ///< Any other that must not block.
  worker,
};

void advance(RunPointer run, Thread thread);

class Run {
 public:
  enum class Stop : std::uint8_t { answered, needs_worker, parked };

  Run(Service& service, Request request)
      : service_(service),
        call_{.store = *service.backend.store,
              .keeper = service.keeper,
              .request = std::move(request),
              .lease_time = service.lease_time},
        reader_(call_.request.arguments()) {
    call_.caller = caller_of(service.backend, call_.request);
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// One that a stopping server drops must still leave its slot.
  ~Run() {
    if (call_.seat) {
      give_up();
    }
  }

  Backend& backend() const noexcept { return service_.backend; }
  const Address& peer() const noexcept { return call_.caller.peer; }
  WorkerPool::Share share() const { return share_of(call_.request, session_slots_); }

  /// Returns whether there are operations to run. If not, it has answered.
  bool begin() {
    auto header = nfs::decode<wire::CompoundCall>(reader_);
    if (!header) {
      log_bad_arguments(backend().refusals, peer(), "COMPOUND");
      call_.request.refuse(Refusal::bad_arguments);
      return false;
    }
    const Status status = check_header(*header);
    nfs::Encoder{writer_}(wire::CompoundReply{.tag = std::move(header->tag)});
    count_position_ = writer_.size() - kWord;
    count_ = header->count;
    call_.minor_version = header->minorversion;
    if (status != Status::ok || count_ == 0) {
      finish(status);
      return false;
    }
    read_opcode();
    return true;
  }

  /// `self` owns this, and is taken if the call is parked.
  Stop proceed(RunPointer& self, Thread thread) {
    if (const auto stop = is_admitted_ ? std::nullopt : admit_peer(thread)) {
      return *stop;
    }
    if (done_ == 0 && opcode_ == wire::Opcode::sequence) {
      if (const auto stop = take_slot(self)) {
        return *stop;
      }
    }
    while (true) {
      const std::optional<Status> status = run_operation(thread);
      if (!status) {
        return Stop::needs_worker;
      }
      if (++done_ == count_ || *status != Status::ok) {
        return finish(*status, thread);
      }
      read_opcode();
    }
  }

  /// Where the next operation should run. It never blocks.
  storage::Route route() {
    storage::Route wanted;
    if (is_admitted_ && entry().route) {
      XdrReader arguments = reader_;
      wanted = entry().route(call_, arguments);
      routed_ = {};
    } else if (call_.current.empty()) {
      wanted.lane = kLaneWithoutFile;
    } else {
      wanted = call_.store.route(call_.caller, call_.current.bytes());
      routed_ = call_.current.handle;
    }
    return wanted;
  }

  void enter(std::uint64_t lane) noexcept {
    lane_ = lane;
    is_just_routed_ = true;
  }

  void give_up() { fail_with(Status::delay); }

 private:
  const Operations::Entry& entry() const { return service_.operations[opcode_]; }

  void read_opcode() {
    opcode_ = static_cast<wire::Opcode>(reader_.get_u32());
    if (opcode_ < wire::kFirstOpcode || opcode_ > wire::last_opcode(call_.minor_version)) {
      opcode_ = wire::Opcode::illegal;
    }
    main_ = main_of(main_, opcode_);
  }

  std::optional<Stop> admit_peer(Thread thread) {
    LocalPeers* peers = backend().local_peers.get();
    if (peers != nullptr && !peers->has_admitted(call_.request)) {
      if (thread != Thread::worker) {
        return Stop::needs_worker;
      }
      if (const auto verdict = peers->check(call_.request); !verdict) {
        return fail_with(to_status(verdict.error()));
      }
    }
    is_admitted_ = true;
    return std::nullopt;
  }

  /// What tells this call from another with its number. A resent copy may move its data in
  /// another way, so only the start counts. It is handed over at a restart: never change it.
  std::uint64_t fingerprint(XdrReader rest) const {
    constexpr std::uint64_t kFnvPrime = 0x100'0000'01b3;
    constexpr int kWords = 8;
    const auto& claimed = call_.caller.claimed;
    std::uint64_t hash = std::uint64_t{claimed ? claimed->uid : 0} << 32 | count_;
    for (int word = 0; word < kWords; ++word) {
      hash = (hash ^ rest.get_u32()) * kFnvPrime;
    }
    return hash;
  }

  /// Runs the SEQUENCE. With no answer, the call has its slot and there is more to do.
  std::optional<Stop> take_slot(RunPointer& self) {
    XdrReader rest = reader_;
    const auto arguments = nfs::decode<wire::Sequence::Arguments>(rest);
    if (!arguments) {
      return fail_with(Status::badxdr);
    }
    const std::size_t used = kReplyHeaderSize + writer_.size() + kSequenceReplySize;
    const state::Arrival arrival{*arguments,
                                 call_.request.connection(),
                                 count_,
                                 call_size(call_.request),
                                 used + (count_ > 1 ? kFailureSize : 0),
                                 fingerprint(rest),
                                 began_};
    bool is_parked = false;
    state::SlotGrant grant = service_.keeper.change([&](state::Tables& tables) {
      state::SlotGrant taken = state::take_slot(tables, arrival);
      if (taken.resume_copy != nullptr && !*taken.resume_copy) {
        is_parked = true;
        *taken.resume_copy = [copy = std::move(self)]() mutable {
          advance(std::move(copy), Thread::passing);
        };
      }
      return taken;
    });
    if (is_parked) {
      return Stop::parked;  // Another thread may have it already.
    }
    reader_ = rest;
    return follow(grant, arrival, used);
  }

  std::optional<Stop> follow(state::SlotGrant& grant, const state::Arrival& arrival,
                             std::size_t used) {
    using Kind = state::SlotGrant::Kind;
    is_duplicate_ = grant.kind == Kind::answered || grant.kind == Kind::running;
    if (is_duplicate_) {
      service_.tallies.count_duplicate();
    }
    if (grant.results.status == Status::badsession) {
      grant.reply = service_.journal.recall(arrival.arguments.slot, arrival.fingerprint);
    }
    if (!grant.reply && (grant.kind == Kind::refused || grant.kind == Kind::running)) {
      return fail_with(grant.kind == Kind::refused ? grant.results.status : Status::delay);
    }
    if (grant.reply) {
      call_.request.reply(std::move(*grant.reply));
      return Stop::answered;
    }
    if (grant.kind == Kind::fresh) {
      const wire::SequenceSlot& use = arrival.arguments.slot;
      call_.seat = {grant.client, use.sessionid, use.slotid};
      slot_use_ = use;
      fingerprint_ = arrival.fingerprint;
      session_slots_ = grant.limits.maxrequests;
      must_cache_ = arrival.arguments.cachethis;
      cache_limit_ = grant.limits.maxresponsesize_cached;
      const bool cache_binds = must_cache_ && cache_limit_ < grant.limits.maxresponsesize;
      left_ = (cache_binds ? cache_limit_ : grant.limits.maxresponsesize) - used;
      call_.too_big = cache_binds ? Status::rep_too_big_to_cache : Status::rep_too_big;
    }
    nfs::Encoder{writer_}(opcode_, grant.results);
    if (++done_ == count_) {
      return finish(Status::ok);
    }
    read_opcode();
    return call_.seat ? std::nullopt : std::optional(fail_with(Status::retry_uncached_rep));
  }

  Status check_position() const {
    if (opcode_ == wire::Opcode::illegal) {
      return reader_.ok() ? Status::op_illegal : Status::badxdr;
    }
    if (opcode_ == wire::Opcode::sequence) {
      return Status::sequence_pos;
    }
    if (!call_.seat && !needs_no_session(opcode_)) {
      return Status::op_not_in_session;
    }
    const bool must_be_alone = !call_.seat || opcode_ == wire::Opcode::bind_conn_to_session;
    return must_be_alone && count_ > 1 ? Status::not_only_op : Status::ok;
  }

  Status check_needs() const {
    const Operations::Entry& operation = entry();
    if (!operation.run && !operation.run_at_once) {
      return Status::notsupp;
    }
    if ((operation.needs >= Needs::current && call_.current.empty()) ||
        (operation.needs == Needs::both && call_.saved.empty())) {
      return Status::nofilehandle;
    }
    const std::size_t least = operation.effect == Effect::changes ? kLeastRoomForChange : kWord;
    return call_.room < least ? call_.too_big : Status::ok;
  }

  /// Whether this worker is the one for the next operation.
  bool is_in_lane() {
    if (std::exchange(is_just_routed_, false) ||
        (!entry().route && (call_.current.empty() || call_.current.handle == routed_))) {
      return true;
    }
    const storage::Route wanted = route();
    return !wanted.question && (wanted.lane == lane_ || wanted.lane == 0);
  }

  /// Puts the operation's results, unless it must run elsewhere.
  std::optional<Status> run_operation(Thread thread) {
    call_.is_last_operation = done_ + 1 == count_;
    const std::size_t reserved = kWord + (call_.is_last_operation ? 0 : kFailureSize);
    call_.room = std::max(left_, reserved) - reserved;
    call_.caller.open = storage::Access::none;
    if (!std::exchange(has_put_opcode_, true)) {
      nfs::Encoder{writer_}(opcode_);
    }
    Status refusal = check_position();
    if (refusal == Status::ok) {
      refusal = check_needs();
    }
    const std::size_t room = call_.room;
    const auto status = refusal == Status::ok ? run_handler(thread) : put_failure(refusal);
    if (status) {
      left_ -= kWord + room - call_.room;
      has_put_opcode_ = false;
      is_just_routed_ = false;
    }
    return status;
  }

  std::optional<Status> run_handler(Thread thread) {
    const Operations::Entry& operation = entry();
    if (operation.run_at_once && (!operation.run || thread == Thread::loop)) {
      XdrReader arguments = reader_;
      const auto status = operation.run_at_once(call_, arguments, writer_);
      if (status) {
        reader_ = arguments;
      }
      return status;
    }
    if (thread != Thread::worker || !is_in_lane()) {
      return std::nullopt;
    }
    if (operation.effect == Effect::changes) {
      call_.current.attributes.reset();
      call_.saved.attributes.reset();
      // A lock or a plain open must run again after a crash, since the server has forgotten it.
      call_.must_run_once =
          call_.must_run_once || (opcode_ != wire::Opcode::lock && opcode_ != wire::Opcode::open);
    }
    call_.caller.has_it_open = has_file_open();
    return operation.run(call_, reader_, writer_);
  }

  bool has_file_open() const {
    return call_.seat && service_.keeper.change([&](const state::Tables& tables) {
      return state::has_open(tables, call_.seat->client, key_of(call_.current)) ||
             state::has_open(tables, call_.seat->client, key_of(call_.saved));
    });
  }

  Status put_failure(Status status) {
    if (opcode_ == wire::Opcode::illegal) {
      nfs::Encoder{writer_}(status);
    } else {
      entry().put_failure(writer_, status);
    }
    return status;
  }

  /// Ends the call at its next operation, which has not run.
  Stop fail_with(Status status) {
    if (!has_put_opcode_) {
      nfs::Encoder{writer_}(opcode_);
    }
    ++done_;
    return finish(put_failure(status));
  }

  void log_refusal(Status status) const {
    if (status == Status::badxdr) {
      log_bad_arguments(backend().refusals, peer(), name_of(opcode_));
    } else if (const char* excess = excess_of(status)) {
      backend().refusals.write(
          peer(), "over_session_limit",
          fmt::format("its call has {} than its session allows; report that to the client's makers",
                      excess));
    }
  }

  Stop finish(Status status, Thread thread = Thread::passing) {
    log_refusal(status);
    Message reply = writer_.finish();
    const auto patch = [&](std::size_t position, std::uint32_t value) {
      value = htobe32(value);
      std::memcpy(reply.stream.data() + position, &value, kWord);
    };
    patch(0, static_cast<std::uint32_t>(status));
    patch(count_position_, done_);
    const TimePoint now = std::chrono::steady_clock::now();
    if (!is_duplicate_) {
      service_.tallies.count_call(main_, call_.request.arguments().size(), reply.size(),
                                  now - began_);
    }
    // The slot comes first: the client may use it again as soon as it has the reply.
    if (const auto seat = std::exchange(call_.seat, std::nullopt)) {
      const bool keeps =
          must_cache_ || (reply.bulk.empty() && kReplyHeaderSize + reply.size() <= cache_limit_);
      if (keeps && call_.must_run_once && thread == Thread::worker) {
        service_.journal.record(slot_use_, fingerprint_, reply);
      }
      auto kept = keeps ? std::optional(copy_for_slot(reply)) : std::nullopt;
      service_.keeper.change(
          [&](state::Tables& tables) { state::leave_slot(tables, *seat, std::move(kept), now); });
    }
    call_.bulk_room = {};
    call_.request.reply(std::move(reply));
    return Stop::answered;
  }

  Service& service_;
  Compound call_;
  XdrReader reader_;  ///< At the arguments of `opcode_`.
  XdrWriter writer_;
  std::size_t count_position_ = 0;
  std::uint32_t count_ = 0;
  std::uint32_t done_ = 0;
  wire::Opcode opcode_ = wire::Opcode::illegal;
  wire::Opcode main_ = wire::Opcode::illegal;
  const TimePoint began_ = std::chrono::steady_clock::now();
  bool is_duplicate_ = false;
  bool has_put_opcode_ = false;
  bool is_admitted_ = false;

  std::size_t left_ = kRoomWithoutSession;  ///< Of the reply.
  wire::SequenceSlot slot_use_;
  std::uint64_t fingerprint_ = 0;
  std::uint32_t session_slots_ = UINT32_MAX;
  std::size_t cache_limit_ = 0;
  bool must_cache_ = false;

  std::uint64_t lane_ = 0;
  wire::FileHandle routed_;  ///< The file that `lane_` is known to be right for.
  bool is_just_routed_ = false;
};

/// A Run as enqueue() takes it.
struct QueuedRun {
  const Address& peer() const { return run->peer(); }
  WorkerPool::Share share() const { return run->share(); }
  storage::Route route(Backend& /*backend*/) const {
    storage::Route wanted = run->route();
    run->enter(wanted.lane);
    return wanted;
  }
  void perform(Backend& /*backend*/) { advance(std::move(run), Thread::worker); }
  void tell_to_retry() const { run->give_up(); }

  RunPointer run;
};

void advance(RunPointer run, Thread thread) {
  Run& running = *run;
  if (running.proceed(run, thread) == Run::Stop::needs_worker) {
    Backend& backend = running.backend();
    enqueue(backend, WorkerPool::Patience::until_stalled, QueuedRun{std::move(run)});
  }
}

}  // namespace

void run_compound(Service& service, Request request) {
  if (auto run = std::make_unique<Run>(service, std::move(request)); run->begin()) {
    advance(std::move(run), Thread::loop);
  }
}

}  // namespace rpcrdma::server::v4
