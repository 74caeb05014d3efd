#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "nfs/common/lock_set.hpp"
#include "nfs/v4/compound.hpp"
#include "rpcrdma/program.hpp"
#include "server/vfs/file_store.hpp"

// What the handler of an operation works with, and how it is registered.
namespace rpcrdma::server::v4 {

namespace wire = nfs::v4;
using nfs::LockKind;
using nfs::LockRange;
using nfs::LockSet;
using nfs::RangeLock;
using nfs::Status;

class StateKeeper;

/// The current or the saved file of a COMPOUND (RFC 8881 §16.2.3.1). To move to another file,
/// assign a whole new one, so that nothing of the old one is left.
struct Place {
  wire::FileHandle handle;

  /// What the latest operation saw of the file, which spares the next one a look. They are dropped
  /// before each operation that may change a file.
  std::optional<storage::Attributes> attributes;

  wire::Stateid state = wire::kInvalidStateid;  ///< The current stateid.

  storage::HandleView bytes() const noexcept { return handle.bytes(); }
  bool empty() const noexcept { return bytes().empty(); }
};

/// The slot that a COMPOUND holds from its SEQUENCE until its reply.
struct Seat {
  wire::ClientId client = 0;
  wire::SessionId session;
  std::uint32_t slot = 0;
};

/// One COMPOUND in progress. It moves between threads, and one at a time uses it.
struct Compound {
  storage::FileStore& store;
  StateKeeper& keeper;
  Request request;
  storage::Caller caller;  ///< Its `open` is set by check_stateid(), for one operation.
  std::chrono::seconds lease_time{};
  std::uint32_t minor_version = 0;

  Place current;
  Place saved;
  std::optional<Seat> seat;
  bool is_last_operation = false;

  /// The most that this operation's results may take, status and bulk data included. Larger ones
  /// are replaced by `too_big`.
  std::size_t room = 0;
  Status too_big = Status::rep_too_big;

  /// For a bulk result, if an attempt to answer at once has taken it from the request already.
  Buffer bulk_room;
  bool has_read = false;

  /// It may have changed a file, so its reply must outlast a crash: see SlotJournal.
  bool must_run_once = false;
};

/// Whether `state` lets the caller read or write `file`, which is the current or the saved one.
/// On success `call.caller` is the caller to do it as. It never blocks.
Status check_stateid(Compound& call, const Place& file, const wire::Stateid& state,
                     storage::Access access);

/// What the engine sees to before a handler runs.
enum class Needs : std::uint8_t {
  nothing,
  current,  ///< There is a current file; otherwise the answer is `nofilehandle`.
  both,     ///< There is a saved one too.
};

/// Whether the attributes in `current` and `saved` outlast the start of an operation.
enum class Effect : std::uint8_t { looks, changes };

/// The operations that are served. Any other is refused as the protocol says.
///
/// A handler takes a Compound& and the operation's arguments, and gives its results.
class Operations {
 public:
  /// Takes the arguments and puts the results. With none, it has put nothing.
  using Step = Function<std::optional<Status>(Compound&, XdrReader&, XdrWriter&)>;

  struct Entry {
    Needs needs = Needs::nothing;
    Effect effect = Effect::looks;
    Step run;          ///< On a worker in the current file's lane. Empty if it never blocks.
    Step run_at_once;  ///< It never blocks, and may give no results if there is a `run`.
    void (*put_failure)(XdrWriter&, Status) = put_failure_of<wire::StatusOnly>;
    Function<storage::Route(const Compound&, XdrReader&)> route;  ///< See route_by().
  };

  /// The handler runs on a worker, and may block.
  template <typename Wire, typename Handler>
  void add(Needs needs, Effect effect, Handler handler) {
    entry_for<Wire>(needs, effect).run = step<Wire>(std::move(handler));
  }

  /// The handler never blocks, so it runs on the loop or on any worker.
  template <typename Wire, typename Handler>
  void add_instant(Needs needs, Handler handler) {
    entry_for<Wire>(needs, Effect::looks).run_at_once = step<Wire>(std::move(handler));
  }

  /// As add(), with a second handler that is tried first while the call is still on the loop, and
  /// never elsewhere. That one must not block, and gives an optional.
  template <typename Wire, typename Handler, typename QuickHandler>
  void add_with_shortcut(Needs needs, Handler handler, QuickHandler quick_handler) {
    Entry& entry = entry_for<Wire>(needs, Effect::looks);
    entry.run = step<Wire>(std::move(handler));
    entry.run_at_once = step<Wire>(std::move(quick_handler));
  }

  /// For an added operation that may use another export than its current file's. `router` takes
  /// what a handler does, and gives a storage::Route without blocking.
  template <typename Wire, typename Router>
  void route_by(Router router) {
    entries_.at(static_cast<std::size_t>(Wire::kNumber)).route = [router](const Compound& call,
                                                                          XdrReader& reader) {
      const auto arguments = nfs::decode<typename Wire::Arguments>(reader);
      return arguments ? router(call, *arguments) : storage::Route();
    };
  }

  /// It has no steps if that operation is not served.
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
                                         XdrWriter& writer) mutable -> std::optional<Status> {
      const auto fail = [&](Status status) {
        put_failure_of<Results>(writer, status);
        return status;
      };
      const auto arguments = nfs::decode<typename Wire::Arguments>(reader);
      if (!arguments) {
        return fail(Status::badxdr);
      }
      const std::optional<Results> results = handle(call, *arguments);
      if (!results) {
        return std::nullopt;
      }
      const std::size_t size = nfs::encoded_size(*results);
      if (size > call.room) {
        return fail(call.too_big);
      }
      call.room -= size;
      nfs::Encoder{writer}(*results);
      return results->status;
    };
  }

  std::array<Entry, static_cast<std::size_t>(wire::last_opcode(2)) + 1> entries_;
};

}  // namespace rpcrdma::server::v4
