#pragma once

// Reliable-connected RDMA, reduced to what RPC needs. Real devices, iWARP on a socket and the
// simulator all stand behind it. Everything here belongs to the loop's thread.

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

namespace rpcrdma::fabric {

/// Our memory, inside a region with this local key.
struct LocalSegment {
  std::byte* data = nullptr;
  std::uint32_t length = 0;
  std::uint32_t key = 0;
};

/// The peer's memory. For memory of ours that we advertise, the offset is its virtual address.
struct RemoteSegment {
  std::uint32_t key = 0;
  std::uint32_t length = 0;
  std::uint64_t offset = 0;

  bool operator==(const RemoteSegment&) const = default;
};

struct Access {
  bool local_write = false;
  bool remote_read = false;
  bool remote_write = false;  ///< A region needs `local_write` with it.
  bool bind_windows = false;
};

/// What a device claims. A claim can be false, so every verb may still fail.
struct DeviceInfo {
  std::string name;
  std::uint32_t max_queue_depth = 0;
  std::uint32_t max_write_segments = 1;  ///< Local segments in one Send or Write.
  std::uint32_t max_read_segments = 1;   ///< Local segments in one Read.
  std::uint32_t max_transfer_size = 0;   ///< Bytes in one work request.
  std::uint32_t max_inbound_reads = 0;
  std::uint32_t max_outbound_reads = 0;
  bool has_windows = false;  ///< Type 2.
  bool has_send_with_invalidate = false;
  bool read_sink_needs_remote_write = false;  ///< iWARP cards.

  /// When it retransmits, the device runs the binds and invalidations behind the lost packet again,
  /// and the second run fails: Soft-RoCE.
  bool repeats_window_work = false;

  /// The kernel crashes if a window is invalidated twice, which any peer can ask for: Soft-RoCE.
  bool windows_are_unsafe = false;

  /// A Write completes only once the peer's device has acknowledged it: InfiniBand and RoCE.
  bool write_proves_path = false;

  /// The bytes that this process may lock in all.
  std::size_t lockable_bytes = std::numeric_limits<std::size_t>::max();
};

/// Registered memory. Destroying it revokes both keys; no window may be bound over it then.
/// It keeps its domain alive.
class Region {
 public:
  virtual ~Region() = default;
  virtual std::uint32_t local_key() const = 0;
  virtual std::uint32_t remote_key() const = 0;
};

/// A protection domain: a key works only on endpoints of the domain that issued it.
class Domain {
 public:
  virtual ~Domain() = default;
  virtual Result<std::unique_ptr<Region>, Fault> register_memory(std::span<std::byte> memory,
                                                                 Access access) = 0;
};

/// A type 2 memory window. Only the low eight bits of its key are ours to change at each bind.
struct Window {
  std::uint32_t index = 0;  ///< Counts from 0 on each endpoint.
  std::uint32_t key = 0;
};

enum class Opcode : std::uint8_t {
  send,                  ///< `local`
  send_with_invalidate,  ///< `local`; revokes the peer's `remote.key`
  write,                 ///< `local` to `remote`; with no segments it is a probe, and needs no key
  read,                  ///< `remote` to `local`
  bind,                  ///< Opens `local[0]` of `region` as `window`, under `window.key`.
  invalidate,            ///< Revokes our own `window`.
};

/// Work that the device does for itself, and that puts nothing on the wire.
constexpr bool is_window_work(Opcode opcode) {
  return opcode == Opcode::bind || opcode == Opcode::invalidate;
}

/// One work request for the send queue.
struct Work {
  static constexpr std::size_t kMaxSegments = 4;

  Opcode opcode = Opcode::send;
  std::uint8_t local_count = 0;
  std::array<LocalSegment, kMaxSegments> local{};
  RemoteSegment remote;  ///< Its length is the sum of the local ones.
  Window window;
  const Region* region = nullptr;
  Access access;  ///< Of the window.

  std::span<const LocalSegment> segments() const { return {local.data(), local_count}; }
};

struct PostOutcome {
  std::size_t posted = 0;  ///< This many from the front were taken, and will complete.
  int error = 0;           ///< Why the next was not. The endpoint is unharmed.
};

struct QueueDepths {
  std::uint32_t send = 0;
  std::uint32_t receive = 0;
};

/// What the two ends tell each other while connecting, always from our point of view.
struct Handshake {
  std::vector<std::byte> private_data;  ///< At most 56 bytes out. It may come in zero-padded.
  std::uint32_t inbound_reads = 0;      ///< Reads that the peer may have in flight to us (IRD).
  std::uint32_t outbound_reads = 0;     ///< Reads that we may have in flight to the peer (ORD).
};

struct Arrival {
  std::uint32_t length = 0;
  bool invalidated = false;  ///< It was a Send With Invalidate, and revoked this key of ours:
  std::uint32_t invalidated_key = 0;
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
  virtual void on_received(Arrival arrival) = 0;

  /// The oldest `count` posted work requests have succeeded.
  virtual void on_completed(std::size_t count) = 0;

  /// The last call, with the first cause: a failed completion, a disconnect, a device event. A
  /// failed bind or invalidate is Reason::registration.
  virtual void on_failed(Fault fault) = 0;
};

/// One connection and its queue pair. It is never reused.
///
/// Posted memory belongs to the device until its completion, or until the endpoint is destroyed.
/// The destructor frees the windows, and returns only when the device can touch nothing more.
/// Destroying an incoming endpoint before establish() rejects it.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  /// Must be called before control returns to the loop.
  virtual void observe(EndpointObserver& observer) = 0;

  // From here down, valid once routed. An incoming endpoint is routed from the start.
  virtual const DeviceInfo& device() const = 0;

  /// A new domain on the endpoint's device.
  virtual Result<std::shared_ptr<Domain>, Fault> create_domain() = 0;

  /// Whether `domain`, made by another endpoint of this fabric, is on this very device. One from a
  /// device that was removed and added again is not.
  virtual bool can_use(const Domain& domain) const = 0;

  virtual Result<void, Fault> open_queues(std::shared_ptr<Domain> domain, QueueDepths depths) = 0;

  /// Connects or accepts. An incoming endpoint must offer no more than negotiated() allows.
  virtual Result<void, Fault> establish(const Handshake& offer) = 0;

  /// The peer's private data and the Read depths that it allows. An incoming endpoint has them from
  /// the start. Once established, the depths are the ones in force.
  virtual const Handshake& negotiated() const = 0;

  /// It lives as long as the endpoint, and starts unbound.
  virtual Result<Window, Fault> create_window() = 0;

  /// Returns 0 or an errno value.
  virtual int post_receive(LocalSegment segment) = 0;

  /// Only once established. The caller keeps within the queue depth and the Read depth.
  virtual PostOutcome post(std::span<const Work> chain) = 0;

  /// Disconnects. No callback follows. It may be called at any stage, and more than once.
  virtual void close(CloseMode mode) = 0;

  /// How far our own work has got. It may fall back, and nothing that the peer does unasked raises
  /// it. A device tells of no progress short of a completion, and gives none.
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
};

}  // namespace rpcrdma::fabric
