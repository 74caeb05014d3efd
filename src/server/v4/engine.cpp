// Running the operations of a COMPOUND in turn, each on the right thread, and sending the reply.

#include "server/v4/engine.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "server/v4/ops/state_operations.hpp"
#include "server/vfs/identity.hpp"
#include "support/printable.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// With less reply space than this, a modifying operation is refused before it changes anything.
constexpr std::size_t kLeastReplySpaceToModify = 16 * kWord;

/// For operations that may wait for the state directory. No export is likely to have this id.
constexpr std::uint64_t kQueueWithoutFile = ~std::uint64_t{1};

bool needs_no_session(wire::Opcode opcode) {
  using enum wire::Opcode;
  return opcode == exchange_id || opcode == create_session || opcode == destroy_session ||
         opcode == destroy_clientid || opcode == bind_conn_to_session;
}

WorkerPool::Lane lane_of(wire::Opcode opcode) {
  using enum wire::Opcode;
  const bool moves_data = opcode == read || opcode == write || opcode == commit || opcode == copy ||
                          opcode == clone || opcode == allocate || opcode == deallocate;
  return moves_data ? WorkerPool::Lane::data : WorkerPool::Lane::metadata;
}

/// Whether all that the operation needs the daemon's identity for resumes it.
bool takes_any_identity(wire::Opcode opcode) {
  using enum wire::Opcode;
  constexpr std::array kOnMetadata{access, close, create, delegreturn, getattr,
                                   lookup, open,  remove, rename,      setattr};
  return lane_of(opcode) == WorkerPool::Lane::data || std::ranges::count(kOnMetadata, opcode) > 0;
}

Status check_header(const wire::CompoundCall& header) {
  if (header.minorversion != 1 && header.minorversion != 2) {
    return Status::minor_vers_mismatch;
  }
  const bool is_ascii =
      std::ranges::all_of(header.tag, [](char byte) { return (byte & 0x80) == 0; });
  return is_ascii || printable(header.tag) == header.tag ? Status::ok : Status::inval;
}

/// Which session limit a call with this status has exceeded, or null.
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

/// A CompoundRun as enqueue() takes it.
struct QueuedRun {
  const Address& peer() const { return run->peer(); }
  WorkerPool::Share share() const { return run->share(); }
  storage::QueueSelection select_queue(Backend& /*backend*/) const {
    storage::QueueSelection wanted = run->select_queue();
    run->enter(wanted.queue_id);
    return wanted;
  }
  void perform(Backend& /*backend*/) { advance(std::move(run), Thread::worker); }
  void reply_retry_later() const { run->reply_delay(); }

  CompoundRunPointer run;
};

}  // namespace

bool CompoundRun::begin() {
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

CompoundRun::Stop CompoundRun::proceed(CompoundRunPointer& self, Thread thread) {
  if (const auto stop = is_admitted_ ? std::nullopt : admit_peer(thread)) {
    return *stop;
  }
  if (done_ == 0 && opcode_ == wire::Opcode::sequence) {
    if (const auto stop = acquire_slot(self)) {
      return *stop;
    }
  }
  while (true) {
    const std::optional<Status> status = run_operation(thread);
    if (!status) {
      return admission_.awaited ? park(self) : Stop::needs_worker;
    }
    if (++done_ == count_ || *status != Status::ok) {
      return finish(*status, thread);
    }
    read_opcode();
  }
}

CompoundRun::Stop CompoundRun::park(CompoundRunPointer& self) {
  const auto awaited = std::exchange(admission_.awaited, nullptr);
  const TimePoint since = waiting_since_ =
      std::min(waiting_since_, std::chrono::steady_clock::now());
  const WorkerPool::Share own_share = share();
  backend().parked.park(own_share, since, *awaited, [run = std::move(self)](bool may_wait) mutable {
    run->call_.may_wait = may_wait;
    Backend& backend = run->backend();
    enqueue(backend, WorkerPool::OnStall::cancel, QueuedRun{std::move(run)});
  });
  return Stop::parked;
}

storage::QueueSelection CompoundRun::select_queue() {
  storage::QueueSelection wanted;
  if (is_admitted_ && entry().select_queue) {
    XdrReader arguments = reader_;
    wanted = entry().select_queue(call_, arguments);
    queue_selected_for_ = {};
  } else if (call_.current_fh.empty()) {
    wanted.queue_id = kQueueWithoutFile;
  } else {
    wanted = call_.store.select_queue(call_.caller, call_.current_fh.bytes());
    queue_selected_for_ = call_.current_fh.handle;
  }
  return wanted;
}

WorkerPool::Share CompoundRun::share() const {
  WorkerPool::Share share = share_of(call_.request, lane_, session_slots_);
  if (call_.slot_ref) {
    // Slots belong to the session, whichever of its connections uses them. The top bit keeps its
    // key apart from those of connections.
    const wire::SessionId& session = slot_use_.sessionid;
    share.key = (session.high * kOddMixer + session.low) | std::uint64_t{1} << 63;
  }
  return share;
}

void CompoundRun::enter(std::uint64_t queue_id) noexcept {
  queue_id_ = queue_id;
  lane_ = lane_of(opcode_);
  is_just_queued_ = true;
}

void CompoundRun::read_opcode() {
  opcode_ = static_cast<wire::Opcode>(reader_.get_u32());
  if (opcode_ < wire::kFirstOpcode || opcode_ > wire::last_opcode(call_.minor_version)) {
    opcode_ = wire::Opcode::illegal;
  }
  main_ = main_of(main_, opcode_);
}

std::optional<CompoundRun::Stop> CompoundRun::admit_peer(Thread thread) {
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

Status CompoundRun::check_position() const {
  if (opcode_ == wire::Opcode::illegal) {
    return reader_.ok() ? Status::op_illegal : Status::badxdr;
  }
  if (opcode_ == wire::Opcode::sequence) {
    return Status::sequence_pos;
  }
  if (!call_.slot_ref && !needs_no_session(opcode_)) {
    return Status::op_not_in_session;
  }
  const bool must_be_alone = !call_.slot_ref || opcode_ == wire::Opcode::bind_conn_to_session;
  return must_be_alone && count_ > 1 ? Status::not_only_op : Status::ok;
}

Status CompoundRun::check_needs() const {
  const Operations::Entry& operation = entry();
  if (!operation.run && !operation.run_nowait) {
    return Status::notsupp;
  }
  if ((operation.needs >= Needs::current && call_.current_fh.empty()) ||
      (operation.needs == Needs::both && call_.saved_fh.empty())) {
    return Status::nofilehandle;
  }
  const std::size_t least = operation.effect == Effect::modifies ? kLeastReplySpaceToModify : kWord;
  return call_.reply_space < least ? call_.too_big : Status::ok;
}

bool CompoundRun::is_on_right_queue() {
  // What follows a READ or WRITE stays in the data lane, since it has its turn already.
  if (lane_of(opcode_) == WorkerPool::Lane::data && lane_ != WorkerPool::Lane::data) {
    return false;
  }
  if (std::exchange(is_just_queued_, false) ||
      (!entry().select_queue &&
       (call_.current_fh.empty() || call_.current_fh.handle == queue_selected_for_))) {
    return true;
  }
  const storage::QueueSelection wanted = select_queue();
  return !wanted.query && (wanted.queue_id == queue_id_ || wanted.queue_id == 0);
}

std::optional<Status> CompoundRun::run_operation(Thread thread) {
  call_.is_last_operation = done_ + 1 == count_;
  const std::size_t reserved = kWord + (call_.is_last_operation ? 0 : kFailureSize);
  call_.reply_space = std::max(reply_space_left_, reserved) - reserved;
  call_.caller.open = storage::Access::none;
  if (!std::exchange(has_put_opcode_, true)) {
    nfs::Encoder{writer_}(opcode_);
  }
  Status refusal = check_position();
  if (refusal == Status::ok) {
    refusal = check_needs();
  }
  const std::size_t reply_space = call_.reply_space;
  const auto status = refusal == Status::ok ? run_handler(thread) : put_failure(refusal);
  if (status) {
    reply_space_left_ -= kWord + reply_space - call_.reply_space;
    has_put_opcode_ = false;
    is_just_queued_ = false;
  }
  return status;
}

std::optional<Status> CompoundRun::run_handler(Thread thread) {
  const Operations::Entry& operation = entry();
  if (operation.run_nowait && (!operation.run || thread == Thread::loop)) {
    XdrReader arguments = reader_;
    const auto status = operation.run_nowait(call_, arguments, writer_);
    if (status) {
      reader_ = arguments;
    }
    return status;
  }
  if (thread != Thread::worker || !is_on_right_queue()) {
    return std::nullopt;
  }
  if (!takes_any_identity(opcode_)) {
    storage::resume_own_identity();
  }
  if (operation.effect == Effect::modifies) {
    call_.current_fh.attributes.reset();
    call_.saved_fh.attributes.reset();
    // LOCK and a plain OPEN must run again after a crash, since the server has lost their state.
    // The handlers of OPEN and WRITE decide by their arguments.
    using enum wire::Opcode;
    call_.is_non_idempotent =
        call_.is_non_idempotent || (opcode_ != lock && opcode_ != open && opcode_ != write);
  }
  note_state_on_files();
  XdrReader arguments = reader_;
  const auto status = operation.run(call_, arguments, writer_);
  if (status) {
    reader_ = arguments;
  }
  return status;
}

void CompoundRun::note_state_on_files() {
  const auto state_on = [&](const CompoundFh& file) {
    return call_.slot_ref && !file.empty() ? state::state_on(*call_.slot_ref->binding, key_of(file))
                                           : state::StateOnFile();
  };
  const state::StateOnFile current = state_on(call_.current_fh);
  call_.caller.has_it_open = current.is_open || state_on(call_.saved_fh).is_open;
  call_.caller.leased_ino = current.delegated_ino;
}

Status CompoundRun::put_failure(Status status) {
  if (opcode_ == wire::Opcode::illegal) {
    nfs::Encoder{writer_}(status);
  } else {
    entry().put_failure(writer_, status);
  }
  return status;
}

CompoundRun::Stop CompoundRun::fail_with(Status status) {
  if (!has_put_opcode_) {
    nfs::Encoder{writer_}(opcode_);
  }
  ++done_;
  return finish(put_failure(status));
}

void CompoundRun::log_refusal(Status status) const {
  if (status == Status::badxdr) {
    log_bad_arguments(backend().refusals, peer(), name_of(opcode_));
  } else if (const char* excess = excess_of(status)) {
    backend().refusals.write(
        peer(), "over_session_limit",
        fmt::format("its call has {} than its session allows; report that to the client's makers",
                    excess));
  }
}

CompoundRun::Stop CompoundRun::finish(Status status, Thread thread) {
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
    service_.statistics.count_call(main_, call_.request.arguments().size(), reply.size(),
                                   now - began_);
  }
  // The slot is released first: the client may reuse it as soon as it has the reply.
  release_slot(reply, thread, now);
  call_.bulk_buffer = {};
  call_.request.reply(std::move(reply));
  return Stop::answered;
}

void advance(CompoundRunPointer run, Thread thread) {
  CompoundRun& running = *run;
  if (running.proceed(run, thread) == CompoundRun::Stop::needs_worker) {
    Backend& backend = running.backend();
    enqueue(backend, WorkerPool::OnStall::cancel, QueuedRun{std::move(run)});
  }
}

void run_compound(Service& service, Request request) {
  if (auto run = std::make_unique<CompoundRun>(service, std::move(request)); run->begin()) {
    advance(std::move(run), Thread::loop);
  }
}

}  // namespace rpcrdma::server::v4
