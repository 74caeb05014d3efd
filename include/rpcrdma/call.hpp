#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rpcrdma/function.hpp"
#include "rpcrdma/message.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/scheduler.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma {

namespace detail {
struct StrikeCounts;
}

/// The largest call or reply, RPC header and bulk data included.
inline constexpr std::size_t kMaxMessageSize = (std::size_t{4096} + 64) * 1024;

/// An AUTH_SYS identity (RFC 5531 appendix A). Nothing proves it: it is what the caller claims.
struct Credentials {
  static constexpr std::size_t kMaxGroups = 16;

  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<std::uint32_t> groups;  ///< Only the first kMaxGroups are sent.

  bool operator==(const Credentials&) const = default;
};

/// One RPC call. It is moved into the client, which keeps its buffers until the server is done with
/// them. Any thread may build one.
struct Call {
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;
  std::optional<Credentials> credentials;  ///< None means AUTH_NONE.
  Message arguments;

  /// The largest size that the encoded results can have, not counting a bulk item's bytes. On RDMA
  /// this sizes the Reply chunk, which is offered before the call is sent, so a larger reply fails
  /// as `undeliverable`.
  std::size_t max_results_size = 512;

  /// The largest size of the results' first bulk (DDP-eligible) item, or 0 if they have none. On
  /// RDMA this sizes the Write chunk.
  std::size_t max_bulk_size = 0;

  /// The call ends as `timed_out` this long after it is made, whatever the client's policy.
  std::optional<Duration> deadline;

  /// The call may go out while ClientOptions::before_replay holds the others back.
  bool ahead_of_replay = false;

  /// For calls that later ones must not overtake. With this set, a call that was sent and then
  /// times out or is cancelled is still retransmitted, across reconnects, until its reply comes.
  /// The task runs exactly once, after the reply handler: when the server can no longer start the
  /// call, or when the client closes. A call that proves `undeliverable` is settled no sooner than
  /// 5 s after the loss of the last connection that carried it.
  Task on_settled;

  /// A registered() buffer of at least `max_bulk_size`, for the server to write the bulk result
  /// into. Take the result with XdrReader::get_bulk_into. After a timeout or cancellation the
  /// server may still write, until `on_settled` runs. The buffer is not cleared first: a server
  /// that claims more than it wrote leaves you the buffer's earlier bytes.
  Buffer bulk_destination;

  /// For bridges from other RPC libraries: AUTH_SYS's machine name, if not this machine's, and the
  /// XID. A call whose XID is still in use ends as `invalid_argument`.
  std::string machine_name;
  std::optional<std::uint32_t> xid;

  /// Marks the call as idempotent, or as guarded by the program itself (as NFSv4.1 sessions do), so
  /// that after a lost connection it may be retransmitted on any path. Any other call that was sent
  /// moves only to a path on which the server's duplicate request cache (DRC) will recognise it,
  /// and otherwise waits for its own path to reopen.
  bool may_move = false;

  /// Sends the call on this connection alone, even while the connection is being vetted or holds
  /// other calls back. The call ends as `unreachable` if the connection is not open, or closes.
  std::optional<ConnectionId> connection;

  /// The procedure that Client::status counts it under, if not its own.
  std::optional<std::uint32_t> counted_as;

  /// The strike count for poison-call detection. When a reply only says to ask again, copy its
  /// `suspicion` into the repeated call. The connections that the earlier call broke then count
  /// against the new one, so that a program's own retries cannot keep a poison call from ever
  /// failing as `undeliverable`.
  std::shared_ptr<const detail::StrikeCounts> suspicion;
};

struct Reply {
  Message results;

  /// The call was retransmitted. If the server restarted in between, it may have run twice.
  bool resent = false;

  std::shared_ptr<const detail::StrikeCounts> suspicion;  ///< See Call::suspicion. Mostly null.
};

/// Runs exactly once, on the loop, and never inside the function that it was passed to.
using ReplyHandler = Function<void(Result<Reply>)>;

}  // namespace rpcrdma
