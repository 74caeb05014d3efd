#pragma once

// src/lib/transport carries whole RPC messages in both directions, on RPC-over-RDMA (rdma/) or on
// TCP with record marking (tcp/). A Channel is one connection of either kind. Of an RPC message the
// layer reads only the XID and the direction; retransmission belongs to src/lib/rpc.
//
// Everything here belongs to the loop's thread. The layer calls fabric and base, and reads time
// only from its Scheduler.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "lib/base/fault.hpp"
#include "lib/base/intrusive.hpp"
#include "lib/base/pieces.hpp"
#include "lib/fabric/connection.hpp"
#include "rpcrdma/message.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::transport {

using Xid = std::uint32_t;

/// Pairs a reply with the incoming call that it answers. A peer may repeat an XID, but no two
/// unanswered calls of a channel have the same RequestId.
using RequestId = std::uint64_t;

/// The longest header that Channel::send_reply takes: that of an accepted reply (RFC 5531 §9).
inline constexpr std::size_t kReplyHeaderRoom = 24;

/// The end that connected makes forward calls, and the end that accepted makes reverse ones.
enum class Role : std::uint8_t { client, server };

struct OutgoingCall;

/// Whoever makes calls. It is called as a ChannelObserver is.
class CallOwner {
 public:
  virtual ~CallOwner() = default;

  /// The channel is done with the call, and the peer can no longer reach the call's memory. Unless
  /// there is an `error`, the call has its `reply`. An error is final, and the channel lives on.
  virtual void on_reply(OutgoingCall& call, const Error* error) = 0;
};

/// The transport's part of a call, which its owner derives from. From Channel::send_call until the
/// reply or the close, only the channel may change it or the bytes of its header.
struct OutgoingCall : ListHook<OutgoingCall> {
  CallOwner* owner = nullptr;
  Xid xid = 0;
  RpcMessage message;              ///< The channel takes the body.
  std::size_t max_reply_size = 0;  ///< RPC header included, bulk bytes not.
  std::size_t max_bulk_size = 0;

  /// Do not reduce DDP-eligible items: move call and reply whole, for a peer or device that fails
  /// on data chunks.
  bool no_data_chunks = false;

  Buffer bulk_destination;  ///< As in Call. May be empty.
  std::uint64_t user = 0;   ///< Whose data the call carries: the uid plus 1, or 0 for AUTH_NONE.

  Message reply;  ///< Empty when the call is sent. It may be filled some time before on_reply.
};

struct IncomingCall {
  RequestId request_id = 0;
  Message message;   ///< At least its XID.
  Buffer bulk_room;  ///< Memory from which a bulk result can leave without a copy. May be empty.
  std::uint32_t credits = 1;  ///< See Request::credits.
};

/// Called from the loop, never from inside a Channel method. A callback may call any method of the
/// channel, but must not destroy it.
class ChannelObserver {
 public:
  virtual ~ChannelObserver() = default;

  virtual void on_open() = 0;

  /// Each call must get exactly one send_reply, or the peer loses a credit for good.
  virtual void on_call(IncomingCall&& call) = 0;

  /// An incoming call, or its reply, could not be moved, and the peer has been told so.
  virtual void on_undeliverable(Xid xid, const std::string& cause) = 0;

  /// The last callback. A channel fails once, and is never reopened.
  virtual void on_closed(Fault fault) = 0;

  /// It may have more credits, although no reply has come.
  virtual void on_credits() {}

  /// The local RDMA port is down. The channel stays open, since the port may be back in a moment.
  virtual void on_port_down() {}

  /// The path is silent, and the peer takes no probe below RPC. Returns whether a NULL call was
  /// made.
  virtual bool on_probe_wanted() { return false; }
};

class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  /// Must be called before control returns to the loop. It may be called again, to replace the
  /// observer.
  virtual void observe(ChannelObserver& observer) = 0;

  /// Whether the channel is open and has a credit for another call.
  virtual bool can_call() const = 0;

  /// Only while can_call(), and never with an XID that is already in flight here.
  virtual void send_call(OutgoingCall& call) = 0;

  /// The header is copied, and must fit kReplyHeaderRoom. It is empty if the body has one.
  virtual void send_reply(RequestId request_id, RpcMessage&& reply) = 0;

  /// Whether some reply has yet to leave this process.
  virtual bool replying() const = 0;

  /// No callback follows, and no OutgoingCall is touched again. The peer may reach advertised
  /// memory until the channel is destroyed, so the channel keeps that memory until then.
  virtual void close(fabric::CloseMode mode) = 0;

  /// After close(): runs the task, here or later from the loop, once destroying the channel will
  /// take no time.
  virtual void when_released(Task on_released) { on_released(); }

  /// Addresses, what was negotiated, and what is waiting.
  virtual ConnectionStatus status() const = 0;

  /// The credits that an open channel of a client has now: how many calls it may have in flight.
  virtual std::uint32_t credits() const = 0;

  /// The most forward calls that this end will ever allow in flight.
  virtual std::uint32_t max_credits() const = 0;
};

/// Makes the channels of one transport for one client or server. It must outlive them.
class ChannelFactory {
 public:
  virtual ~ChannelFactory() = default;

  /// The caller keeps the deadline, and destroys a channel that takes too long to open.
  virtual Result<std::unique_ptr<Channel>, Fault> connect(const Address& peer) = 0;
  virtual Result<std::unique_ptr<fabric::Listener>, Fault> listen(
      const Address& local, fabric::ListenerEvents<Channel> events) = 0;

  /// Makes the channel for a connection that a listener of this transport has detached.
  virtual Result<std::unique_ptr<Channel>, Fault> adopt(fabric::DetachedConnection& connection) = 0;

  virtual MemoryStatus memory() = 0;

  /// Whether the memory budget has no room for another connection.
  virtual bool is_full() const = 0;
};

}  // namespace rpcrdma::transport
