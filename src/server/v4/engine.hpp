#pragma once

#include <memory>
#include <optional>

#include "rpcrdma/recycler.hpp"
#include "server/exports/admission.hpp"
#include "server/v4/service.hpp"

namespace rpcrdma::server::v4 {

inline constexpr std::size_t kWord = 4;

/// The largest result of a failed operation: an opcode, a status, and SETATTR's empty bitmap.
inline constexpr std::size_t kFailureSize = 3 * kWord;

/// The reply size limit for the few operations that need no session. Each must be alone in its
/// COMPOUND.
inline constexpr std::size_t kReplySpaceWithoutSession = 4096;

class CompoundRun;
using CompoundRunPointer = std::unique_ptr<CompoundRun>;

enum class Thread : std::uint8_t {
  loop,
  other_nonblocking,  ///< Any other thread that must not block.
  worker,
};

/// Runs the COMPOUND as far as `thread` may, and queues it for a worker if operations remain.
void advance(CompoundRunPointer run, Thread thread);

/// The life of a COMPOUND (RFC 8881 §16.2). It starts on the loop, acquires its slot, and runs one
/// operation after another for as long as none needs to wait. Then it moves to a worker in the
/// queue of its current filehandle's export, and moves again only if it crosses into another
/// export. The thread that runs its last operation caches the reply in the slot, and sends it.
class CompoundRun : public detail::Recycled {
 public:
  enum class Stop : std::uint8_t { answered, needs_worker, parked };

  CompoundRun(Service& service, Request request)
      : service_(service),
        call_{.store = *service.backend.store,
              .state_manager = service.state_manager,
              .request = std::move(request),
              .lease_time = service.lease_time},
        reader_(call_.request.arguments()) {
    call_.caller = caller_of(service.backend, call_.request);
    call_.caller.admission.attach(admission_);
  }
  CompoundRun(const CompoundRun&) = delete;
  CompoundRun& operator=(const CompoundRun&) = delete;

  /// A COMPOUND that a stopping server drops must still release its slot.
  ~CompoundRun() {
    if (call_.slot_ref) {
      reply_delay();
    }
  }

  Backend& backend() const noexcept { return service_.backend; }
  const Address& peer() const noexcept { return call_.caller.peer; }
  WorkerPool::Share share() const;

  /// Decodes the header. Returns whether there are operations to run; if not, it has replied.
  bool begin();

  /// Runs operations until the COMPOUND ends or needs another thread. `self` owns this object, and
  /// is moved from if the call is parked behind its original transmission, or to wait for another
  /// client.
  Stop proceed(CompoundRunPointer& self, Thread thread);

  /// Where the next operation should run. It never blocks.
  storage::QueueSelection select_queue();
  void enter(std::uint64_t queue_id) noexcept;

  void reply_delay() { fail_with(Status::delay); }

 private:
  const Operations::Entry& entry() const { return service_.operations[opcode_]; }

  void read_opcode();
  std::optional<Stop> admit_peer(Thread thread);

  /// A checksum that detects a false retry: another call with the same slot and sequence id. A
  /// retransmission may move its data in another way, so only the start of the arguments counts.
  /// The value is saved across restarts, so the formula must never change.
  std::uint64_t fingerprint(XdrReader rest) const;

  /// Runs SEQUENCE. Returns nullopt if the call now holds its slot and has more operations to run.
  std::optional<Stop> acquire_slot(CompoundRunPointer& self);

  std::optional<Stop> apply_sequence(state::SequenceOutcome& outcome,
                                     const state::SequenceCall& incoming, std::size_t used_space);

  /// Caches the reply in the slot if sa_cachethis is set or the reply is small, and frees the slot.
  void release_slot(const Message& reply, Thread thread, TimePoint now);

  Status check_position() const;
  Status check_needs() const;

  /// Whether the next operation belongs on the queue that this worker took the call from.
  bool is_on_right_queue();

  /// Runs one operation and encodes its results. Returns nullopt if it must move to another thread.
  std::optional<Status> run_operation(Thread thread);
  std::optional<Status> run_handler(Thread thread);
  void note_state_on_files();
  Stop park(CompoundRunPointer& self);
  Status put_failure(Status status);

  /// Ends the call at its next operation, which has not run.
  Stop fail_with(Status status);
  void log_refusal(Status status) const;
  Stop finish(Status status, Thread thread = Thread::other_nonblocking);

  Service& service_;
  storage::Admission admission_;
  Compound call_;
  XdrReader reader_;  ///< At the arguments of `opcode_`.
  XdrWriter writer_;
  std::size_t count_position_ = 0;
  std::uint32_t count_ = 0;
  std::uint32_t done_ = 0;
  wire::Opcode opcode_ = wire::Opcode::illegal;
  wire::Opcode main_ = wire::Opcode::illegal;
  const TimePoint began_ = std::chrono::steady_clock::now();
  TimePoint waiting_since_ = TimePoint::max();
  bool is_duplicate_ = false;
  bool has_put_opcode_ = false;
  bool is_admitted_ = false;

  std::size_t reply_space_left_ = kReplySpaceWithoutSession;  ///< In bytes.
  wire::SequenceSlot slot_use_;
  std::uint64_t fingerprint_ = 0;
  std::uint32_t session_slots_ = UINT32_MAX;
  std::size_t cache_limit_ = 0;
  bool cachethis_ = false;

  std::uint64_t queue_id_ = 0;
  WorkerPool::Lane lane_ = WorkerPool::Lane::metadata;
  wire::FileHandle queue_selected_for_;  ///< The filehandle that `queue_id_` is right for.
  bool is_just_queued_ = false;
};

}  // namespace rpcrdma::server::v4
