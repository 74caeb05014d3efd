#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "nfs/common/lock_set.hpp"
#include "nfs/v4/compound.hpp"
#include "rpcrdma/program.hpp"
#include "server/exports/admission.hpp"
#include "server/vfs/file_store.hpp"

// What the handler of an operation works with, and how it is registered.
namespace rpcrdma::server::v4 {

namespace wire = nfs::v4;
using nfs::LockKind;
using nfs::LockRange;
using nfs::LockSet;
using nfs::RangeLock;
using nfs::Status;

class StateManager;
namespace state {
struct Binding;
struct HolderQuery;
}  // namespace state

/// Multiplying by this spreads consecutive numbers evenly over the high bits.
inline constexpr std::uint64_t kOddMixer = 0x9e37'79b9'7f4a'7c15;

/// The current or the saved filehandle of a COMPOUND (RFC 8881 §16.2.3.1). To change the
/// filehandle, assign a whole new object, so that no attributes or stateid of the old file remain.
struct CompoundFh {
  wire::FileHandle handle;

  /// The attributes that the latest operation saw, which save the next one a statx. They are
  /// dropped before each operation that may change a file.
  std::optional<storage::FileStat> attributes;

  wire::Stateid stateid = wire::kInvalidStateid;  ///< The current stateid.

  storage::HandleView bytes() const noexcept { return handle.bytes(); }
  bool empty() const noexcept { return bytes().empty(); }
};

/// A reference to the session slot that a COMPOUND holds from its SEQUENCE until its reply.
struct SlotRef {
  wire::ClientId client = 0;
  wire::SessionId session;
  std::uint32_t slot = 0;
  std::shared_ptr<const state::Binding> binding;
  std::uint32_t seqid = 0;
};

/// One COMPOUND in progress. It moves between threads, and one at a time uses it.
struct Compound {
  storage::FileStore& store;
  StateManager& state_manager;
  Request request;
  storage::NfsCaller caller;  ///< Its `open` is set by check_stateid(), for one operation.
  std::chrono::seconds lease_time{};
  std::uint32_t minor_version = 0;

  CompoundFh current_fh;
  CompoundFh saved_fh;
  std::optional<SlotRef> slot_ref;
  bool is_last_operation = false;

  /// The most that this operation's results may take, status and bulk data included. Larger ones
  /// are replaced by `too_big`.
  std::size_t reply_space = 0;
  Status too_big = Status::rep_too_big;

  /// The READ buffer, if a nowait attempt has already taken it from the request.
  Buffer bulk_buffer;
  bool has_read = false;

  /// The call may have changed a file, so its cached reply must survive a crash: see SlotJournal.
  bool is_non_idempotent = false;

  /// While this is true, an operation that gives `delay` and has set Admission::awaited is not
  /// answered, but run again later.
  bool may_wait = true;
  std::shared_ptr<state::HolderQuery> holder_query;  ///< What a GETATTR has waited for.
};

/// The stateid check for I/O: whether `stateid` lets the caller read or write `file`, which is the
/// current or the saved filehandle. On success, `call.caller.open` has the access that the caller's
/// open grants. It never blocks.
Status check_stateid(Compound& call, const CompoundFh& file, const wire::Stateid& stateid,
                     storage::Access access);

/// The filehandles that the engine requires before a handler runs.
enum class Needs : std::uint8_t {
  nothing,
  current,  ///< A current filehandle, or the status is `nofilehandle`.
  both,     ///< A saved filehandle too.
};

/// Whether an operation may change a file. If so, the attributes cached in the filehandles are
/// dropped first, and the COMPOUND may count as non-idempotent.
enum class Effect : std::uint8_t { read_only, modifies };

/// The operations that are served. Any other is refused as the protocol says.
///
/// A handler takes a Compound& and the operation's arguments, and gives its results. Many threads
/// run it at once.
class Operations {
 public:
  /// Decodes the arguments, runs a handler and encodes its results. If it returns nullopt, it has
  /// encoded nothing.
  using Step = Function<std::optional<Status>(Compound&, XdrReader&, XdrWriter&)>;

  struct Entry {
    Needs needs = Needs::nothing;
    Effect effect = Effect::read_only;
    Step run;         ///< Runs on the export's worker queue. Empty if it never blocks.
    Step run_nowait;  ///< Never blocks. It may return nullopt if there is a `run`.
    void (*put_failure)(XdrWriter&, Status) = put_failure_of<wire::StatusOnly>;
    /// See select_queue_by().
    Function<storage::QueueSelection(const Compound&, XdrReader&)> select_queue;
  };

  /// The handler runs on a worker, and may block.
  template <typename Wire, typename Handler>
  void add(Needs needs, Effect effect, Handler handler) {
    entry_for<Wire>(needs, effect).run = step<Wire>(std::move(handler));
  }

  /// The handler never blocks, so it runs on the loop or on any worker.
  template <typename Wire, typename Handler>
  void add_nowait(Needs needs, Handler handler) {
    entry_for<Wire>(needs, Effect::read_only).run_nowait = step<Wire>(std::move(handler));
  }

  /// As add(), with a second handler that is tried first while the call is still on the loop, and
  /// never elsewhere. The second handler must not block, and returns an optional.
  template <typename Wire, typename Handler, typename NowaitHandler>
  void add_with_nowait(Needs needs, Handler handler, NowaitHandler nowait_handler) {
    Entry& entry = entry_for<Wire>(needs, Effect::read_only);
    entry.run = step<Wire>(std::move(handler));
    entry.run_nowait = step<Wire>(std::move(nowait_handler));
  }

  /// For an added operation that may use another export than its current file's. `selector` takes
  /// what a handler does, and gives a storage::QueueSelection without blocking.
  template <typename Wire, typename Selector>
  void select_queue_by(Selector selector) {
    entries_.at(static_cast<std::size_t>(Wire::kNumber)).select_queue =
        [selector](const Compound& call, XdrReader& reader) {
          const auto arguments = nfs::decode<typename Wire::Arguments>(reader);
          return arguments ? selector(call, *arguments) : storage::QueueSelection();
        };
  }

  /// The entry has no handlers if the operation is not served.
  const Entry& operator[](wire::Opcode opcode) const {
    const auto index = static_cast<std::size_t>(opcode);
    return entries_[index < entries_.size() ? index : 0];
  }

 private:
  template <typename Results>
  static void put_failure_of(XdrWriter& writer, Status status) {
    nfs::Encoder{writer}(Results{.status = status});
  }

  template <typename Wire>
  Entry& entry_for(Needs needs, Effect effect) {
    return entries_.at(static_cast<std::size_t>(Wire::kNumber)) = {
               .needs = needs,
               .effect = effect,
               .put_failure = put_failure_of<typename Wire::Results>};
  }

  template <typename Wire, typename Handler>
  static Step step(Handler handler) {
    using Results = typename Wire::Results;
    return [handle = std::move(handler)](Compound& call, XdrReader& reader,
                                         XdrWriter& writer) -> std::optional<Status> {
      const auto fail = [&](Status status) {
        put_failure_of<Results>(writer, status);
        return status;
      };
      const auto arguments = nfs::decode<typename Wire::Arguments>(reader);
      if (!arguments) {
        return fail(Status::badxdr);
      }
      const std::optional<Results> results = handle(call, *arguments);
      std::shared_ptr<storage::Wakeup>& awaited = call.caller.admission.get()->awaited;
      if (!results || (awaited && call.may_wait && results->status == Status::delay)) {
        return std::nullopt;
      }
      awaited = nullptr;
      const std::size_t size = nfs::encoded_size(*results);
      if (size > call.reply_space) {
        return fail(call.too_big);
      }
      call.reply_space -= size;
      nfs::Encoder{writer}(*results);
      return results->status;
    };
  }

  std::array<Entry, static_cast<std::size_t>(wire::last_opcode(2)) + 1> entries_;
};

}  // namespace rpcrdma::server::v4
