#pragma once

// src/lib/fabric moves bytes between machines, and knows nothing of RPC. This header is the verbs
// interface for a reliable-connected queue pair, reduced to what RPC needs; stream.hpp is its
// counterpart for TCP. The providers are verbs/ (real devices), soft/ (iWARP on a socket), socket/
// (TCP) and the simulator.
//
// Everything here belongs to the loop's thread, but see ProtectionDomain::run_command.
// The layer calls base, the kernel and rdma-core.

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/base/fault.hpp"
#include "lib/fabric/connection.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::fabric {

/// A scatter/gather element (SGE): local memory, inside the memory region that has this lkey.
struct Sge {
  std::byte* data = nullptr;
  std::uint32_t length = 0;
  std::uint32_t lkey = 0;
};

/// An RDMA segment of RFC 8166: memory that is reached under an rkey (a "handle" there, and an STag
/// in iWARP). For memory that we advertise, the offset is its virtual address.
struct RdmaSegment {
  std::uint32_t rkey = 0;
  std::uint32_t length = 0;
  std::uint64_t offset = 0;

  bool operator==(const RdmaSegment&) const = default;
};

struct AccessFlags {
  bool local_write = false;
  bool remote_read = false;
  bool remote_write = false;  ///< A memory region needs `local_write` with it.
  bool mw_bind = false;
};

/// What a device claims. A claim can be false, so every verb may still fail.
struct DeviceInfo {
  std::string name;
  std::uint32_t max_queue_depth = 0;
  std::uint32_t max_send_sge = 1;       ///< SGEs in one Send or Write.
  std::uint32_t max_read_sge = 1;       ///< SGEs in one Read.
  std::uint32_t max_transfer_size = 0;  ///< Bytes in one work request.
  std::uint32_t max_ird = 0;
  std::uint32_t max_ord = 0;
  bool has_memory_windows = false;  ///< Type 2.
  bool has_send_with_invalidate = false;
  bool read_sink_needs_remote_write = false;  ///< iWARP cards.

  /// When it retransmits, the device runs the binds and invalidations that were posted after the
  /// lost packet again, and the second run fails. Soft-RoCE does this.
  bool repeats_mw_operations = false;

  /// The kernel crashes if a window is invalidated twice, which any peer can ask for: Soft-RoCE.
  bool windows_are_unsafe = false;

  /// A Write completes only once the peer's device has acknowledged it: InfiniBand and RoCE.
  bool write_proves_path = false;

  /// The bytes that this process may lock in all.
  std::size_t lockable_bytes = std::numeric_limits<std::size_t>::max();

  /// Devices of this make are known to take a Send With Invalidate, and then to fail it.
  bool send_with_invalidate_is_suspect = false;

  std::uint32_t max_shared_depth = 0;  ///< Of a shared receive queue. 0 if we may use none.

  /// What each entry of a send queue counts against `lockable_bytes`. A Receive takes a quarter.
  std::uint32_t locked_bytes_per_wr = 0;
};

/// A memory region (MR). Destroying it invalidates its lkey and rkey; no memory window may be bound
/// over it then. It keeps its protection domain alive.
class MemoryRegion {
 public:
  virtual ~MemoryRegion() = default;
  virtual std::uint32_t lkey() const = 0;
  virtual std::uint32_t rkey() const = 0;
};

/// A shared receive queue (SRQ): receive buffers for any number of endpoints in one protection
/// domain. While it is empty, their peers wait and retry.
class SharedReceiveQueue {
 public:
  virtual ~SharedReceiveQueue() = default;

  /// The buffer is posted, and again after each message in it has been delivered. It belongs to the
  /// device until every endpoint of the queue is released.
  virtual void add(Sge buffer) = 0;

  /// The device has lost many of the buffers, so new endpoints should get a new queue.
  virtual bool is_depleted() const = 0;
};

/// An lkey or rkey works only on endpoints of the protection domain (PD) that issued it.
class ProtectionDomain {
 public:
  virtual ~ProtectionDomain() = default;
  virtual Result<std::unique_ptr<MemoryRegion>, Fault> register_memory(std::span<std::byte> memory,
                                                                       AccessFlags access) = 0;

  /// Whether registering and deregistering take a firmware command.
  virtual bool is_slow() const { return false; }

  /// Calls wait for a `transfer` command, so those never queue behind the others.
  enum class Purpose : std::uint8_t { connection, transfer };

  /// Runs `work`, which may register memory, and then `on_done`. In a slow domain `work` runs on
  /// another thread, and `on_done` later on the loop, if at all. Otherwise both run here.
  virtual void run_command(Purpose /*purpose*/, Task work, Task on_done) {
    work();
    on_done();
  }

  /// Drops a reference to something that owns MRs or this domain: off the loop, if it is slow.
  virtual void release_later(std::shared_ptr<void> object) { object.reset(); }

  /// `depth` is at most DeviceInfo::max_shared_depth.
  virtual std::shared_ptr<SharedReceiveQueue> create_shared_queue(std::uint32_t /*depth*/) {
    return nullptr;
  }
};

/// A type 2 memory window (MW). Only the low eight bits of its rkey are ours to change at each
/// bind.
struct MemoryWindow {
  std::uint32_t index = 0;  ///< Counts from 0 on each endpoint.
  std::uint32_t rkey = 0;
};

enum class Opcode : std::uint8_t {
  send,                  ///< Sends `sg_list`.
  send_with_invalidate,  ///< Sends `sg_list`, and invalidates the peer's `remote.rkey`.
  rdma_write,            ///< Writes `sg_list` to `remote`. A zero-length Write needs no rkey.
  rdma_read,             ///< Reads `remote` into `sg_list`, which is undefined until it succeeds.
  bind_mw,               ///< Binds memory window `window` to `sg_list[0]`, which lies in `region`.
  local_inv,             ///< Invalidates the rkey of our own `window`.
};

/// Whether this is a memory window bind or a local invalidate, which put nothing on the wire.
constexpr bool is_mw_operation(Opcode opcode) {
  return opcode == Opcode::bind_mw || opcode == Opcode::local_inv;
}

/// One work request (WR) for the send queue.
struct WorkRequest {
  static constexpr std::size_t kMaxSges = 4;

  Opcode opcode = Opcode::send;
  std::uint8_t num_sge = 0;
  std::array<Sge, kMaxSges> sg_list{};
  RdmaSegment remote;  ///< Its length is the sum of the SGEs' lengths.
  MemoryWindow window;
  const MemoryRegion* region = nullptr;
  AccessFlags access;  ///< The rights that a bind gives the window.

  std::span<const Sge> sges() const { return {sg_list.data(), num_sge}; }
};

struct PostResult {
  std::size_t posted = 0;  ///< This many WRs from the front were taken, and will complete.
  int error = 0;  ///< An errno value for the first WR that was not taken. The endpoint is unharmed.
};

struct QueueDepths {
  std::uint32_t send = 0;
  std::uint32_t receive = 0;
  std::uint32_t windows = 0;  ///< create_window() gives this many without a firmware command.
  std::shared_ptr<SharedReceiveQueue> shared;  ///< If set, the endpoint posts no Receive itself.
};

/// What the two ends tell each other while connecting, like rdma_conn_param. The depths are always
/// from our point of view.
struct ConnectionParams {
  std::vector<std::byte> private_data;  ///< At most 56 bytes out. It may come in zero-padded.
  /// Inbound Read depth: Reads that the peer may have in flight to us.
  std::uint32_t ird = 0;
  /// Outbound Read depth: Reads that we may have in flight to the peer.
  std::uint32_t ord = 0;
};

/// The work completion of a Receive.
struct ReceiveCompletion {
  std::uint32_t length = 0;
  bool invalidated = false;  ///< It was a Send With Invalidate, of the rkey below.
  std::uint32_t invalidated_rkey = 0;

  /// The message, if it came through a shared receive queue. It is valid during the callback.
  const std::byte* shared_buffer = nullptr;
};

/// Called from the loop, never from inside an Endpoint method. A callback may call any method of
/// the endpoint, but must not destroy it. Each queue completes in the order of posting.
class EndpointObserver {
 public:
  virtual ~EndpointObserver() = default;

  /// Outgoing only: the device is known. Open the queues, post receives, then establish().
  virtual void on_routed() = 0;

  /// Comes before any completion.
  virtual void on_established() = 0;

  /// The oldest posted receive is filled.
  virtual void on_received(ReceiveCompletion wc) = 0;

  /// The oldest `count` posted work requests have succeeded.
  virtual void on_completed(std::size_t count) = 0;

  /// The last callback, with the first cause: a work completion in error, a disconnect or a device
  /// event. A failed bind or invalidate is Reason::registration.
  virtual void on_failed(Fault fault) = 0;

  // These three only inform, and may come from inside post().

  /// The device has failed a verb that we can do without, and this process no longer uses it there.
  virtual void on_verb_disabled(std::string_view /*verb*/, const std::string& /*cause*/) {}

  /// A zero-length Write has failed for being one. on_failed() follows.
  virtual void on_probe_refused() {}

  /// The local port is down. It may be back before the device gives up.
  virtual void on_port_down() {}
};

/// One connection and its queue pair. It is never reused.
///
/// Posted memory belongs to the device until its completion, or until the endpoint is released or
/// destroyed. The destructor frees the windows, and returns only when the device can touch nothing
/// more; to keep that wait off the loop, close the endpoint and use when_released() first.
/// Destroying an incoming endpoint before establish() rejects it.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  /// Must be called before control returns to the loop.
  virtual void observe(EndpointObserver& observer) = 0;

  // From here down, valid once routed. An incoming endpoint is routed from the start.
  virtual const DeviceInfo& device() const = 0;

  /// A new protection domain on the endpoint's device.
  virtual Result<std::shared_ptr<ProtectionDomain>, Fault> create_domain() = 0;

  /// Whether `domain`, made by another endpoint of this fabric, is on this very device. A domain
  /// from a device that was removed and added again is not.
  virtual bool can_use(const ProtectionDomain& domain) const = 0;

  virtual Result<void, Fault> open_queues(std::shared_ptr<ProtectionDomain> domain,
                                          QueueDepths depths) = 0;

  /// Connects or accepts. An incoming endpoint must offer no more than negotiated() allows.
  virtual Result<void, Fault> establish(const ConnectionParams& offer) = 0;

  /// The peer's private data and the Read depths that it allows. An incoming endpoint has them from
  /// the start. Once established, the depths are the ones in force.
  virtual const ConnectionParams& negotiated() const = 0;

  /// Once established: allocates a memory window, which starts unbound and lives as long as the
  /// endpoint.
  virtual Result<MemoryWindow, Fault> create_window() = 0;

  /// Returns 0 or an errno value.
  virtual int post_receive(Sge sge) = 0;

  /// Posts a WR chain, once established. The caller keeps within the send queue's depth and the
  /// ORD.
  virtual PostResult post(std::span<const WorkRequest> chain) = 0;

  /// Disconnects. No callback follows. It may be called at any stage, and more than once.
  /// Once an outgoing endpoint has been aborted, its peer can reach none of its memory.
  virtual void close(CloseMode mode) = 0;

  /// After close(): runs the task, here or later from the loop, once destroying the endpoint will
  /// take no time. The task may destroy it.
  virtual void when_released(Task on_released) { on_released(); }

  /// Takes an incoming endpoint off its loop, for Fabric::adopt, before anything else is done with
  /// it. The endpoint itself may then only be destroyed.
  virtual std::unique_ptr<DetachedConnection> detach() = 0;

  /// Fills in what only a real device has.
  virtual void describe(ConnectionStatus& /*status*/) const {}

  /// The bytes that our own WRs have moved so far. The count may go down, and the peer's Reads and
  /// Writes never raise it. A real device reports only completions, and returns nothing here.
  virtual std::optional<std::uint64_t> bytes_moved() const { return std::nullopt; }

  /// Both stay valid after the endpoint closes.
  virtual Address local() const = 0;
  virtual Address peer() const = 0;
};

/// Must outlive its endpoints and listeners.
class Fabric {
 public:
  virtual ~Fabric() = default;

  /// Resolves route, device and GID afresh. The caller destroys an endpoint that takes too long.
  virtual Result<std::unique_ptr<Endpoint>, Fault> connect(const Address& peer,
                                                           const PathOptions& options) = 0;

  /// An IPv6 listener takes no IPv4 connections.
  virtual Result<std::unique_ptr<Listener>, Fault> listen(const Address& local,
                                                          const PathOptions& options,
                                                          ListenerEvents<Endpoint> events) = 0;

  /// Takes over an incoming endpoint from another loop's fabric of the same kind.
  virtual Result<std::unique_ptr<Endpoint>, Fault> adopt(DetachedConnection& connection) = 0;
};

}  // namespace rpcrdma::fabric
