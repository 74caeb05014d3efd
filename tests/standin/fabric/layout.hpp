#pragma once

// The memory that all processes of a fabric share. It plays the cards and their kernels, so it
// outlives a process, and works while one is stopped. Zeroes are its empty state.
//
// The data path takes no shared lock, since a stopped process might hold it. The connection
// manager's records are guarded by Layout::mutex.

#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "standin/fabric/ip.hpp"
#include "standin/profiles.hpp"

namespace rpcrdma::standin {

using Index = std::uint32_t;   ///< Of a record in its table. 0 is none.
using Serial = std::uint32_t;  ///< Never used twice in a fabric. 0 is none.
using Nanoseconds = std::int64_t;

constexpr std::size_t kCacheLine = 64;

/// A record is free while its `owner`, the index of a process, is 0.
template <typename Record, Index Size>
class Table {
 public:
  Record& operator[](Index index) { return records_[index % Size]; }
  Index index_of(const Record& record) const { return static_cast<Index>(&record - &records_[0]); }
  std::span<Record> all() { return {&records_[1], used_.load()}; }

  /// Tries old records before new ones, so that the pages touched follow the load. Null if full.
  Record* claim(Index owner) {
    constexpr Index kProbes = 16;
    for (Index probe = 0; probe < Size + kProbes; ++probe) {
      Index used = used_;
      const bool grows = (probe >= kProbes || used == 0) && used < Size - 1 &&
                         used_.compare_exchange_strong(used, used + 1);
      Record& record = records_[grows ? used + 1 : 1 + cursor_++ % used];
      if constexpr (requires { record.visitor; }) {
        if (record.visitor != 0) {
          continue;
        }
      }
      if (Index nobody = 0; record.owner.compare_exchange_strong(nobody, owner)) {
        return &record;
      }
    }
    return nullptr;
  }

 private:
  std::atomic<Index> used_;
  std::atomic<Index> cursor_;
  std::array<Record, Size> records_;
};

/// A FIFO in the fabric's directory, which is the descriptor of a channel.
struct Bell {
  Serial serial;
  Index process;
  int descriptor;  ///< In that process; or -1 if it too must open the FIFO by name.
};

enum class Counter {
  doorbells,
  sends,
  inline_sends,
  sends_with_invalidate,
  writes,
  zero_length_writes,
  reads,
  binds,
  local_invalidates,
  signalled,
  rnr_naks,
  failed_wrs,
  lost_receives,
  connect_requests,
  qps_created,
  end,
};

struct Counters {
  std::atomic<std::uint64_t>& operator[](Counter counter) {
    return values[static_cast<std::size_t>(counter)];
  }

  /// For counters that have one writer at a time, which need no locked instruction.
  void bump(Counter counter) {
    auto& value = (*this)[counter];
    value.store(value.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  std::array<std::atomic<std::uint64_t>, static_cast<std::size_t>(Counter::end)> values;
};

/// How often the threads of one name have called one slow verb.
struct SlowVerbRecord {
  std::atomic<std::size_t> hash;
  std::atomic<std::uint64_t> calls;
  std::array<char, 64> label;
};

struct DeviceRecord {
  enum Obstacle : unsigned { kCut = 1, kPortDown = 2, kRemoved = 4 };

  std::atomic<Index> owner;
  Index host;  ///< The index of its host's first device.
  std::array<Ip, 4> addresses;
  std::uint32_t address_count;
  LinkLayer link;
  std::atomic<unsigned> obstacles;
  std::atomic<std::uint32_t> removals;
  std::atomic<bool> refuses_key_zero;
  std::atomic<bool> refuses_zero_length_writes;
  std::uint32_t rtus_to_lose;
  alignas(kCacheLine) Counters counters;  ///< Those of living queue pairs are still to be added.
  std::atomic<std::uint64_t> receives;
  std::atomic<std::uint64_t> receive_doorbells;
  std::array<SlowVerbRecord, 256> slow_verbs;
};

struct alignas(kCacheLine) ProcessRecord {
  std::atomic<Index> owner;
  pid_t pid;
  Index host;
  pthread_mutex_t life;  ///< Robust, and held by the process's agent thread for good.
  std::atomic<bool> living;
  std::atomic<bool> has_failed_qps;
  std::atomic<std::uint32_t> pokes;  ///< A futex, on which the agent sleeps.
  std::atomic<Nanoseconds> next_resend;
  std::atomic<std::uint64_t> pinned_bytes;
};

struct ContextRecord {
  std::atomic<Index> owner;
  Index device;
  Bell events;
};

/// A memory region or window. A key is the record's index, and then a byte that varies.
struct alignas(kCacheLine) KeyRecord {
  std::atomic<Index> owner;
  std::atomic<std::uint32_t> key;  ///< 0 while it is invalid.
  std::uint32_t last_key;
  Serial domain;
  unsigned access;
  bool is_window;
  std::uint32_t qp_num;  ///< To which a window is bound,
  Index region;          ///< and over what.
  std::atomic<std::uint32_t> bound_windows;
  std::atomic<std::uint32_t> copies;  ///< By peers, under way.
  std::uint64_t iova;
  std::uint64_t length;
  std::uintptr_t address;
};

/// Senders mark here which of a completion queue's queue pairs have messages.
struct alignas(kCacheLine) CqRecord {
  static constexpr std::size_t kWords = 384;

  std::atomic<Index> owner;
  std::uint32_t token;
  Bell channel;
  alignas(kCacheLine) std::atomic<bool> armed;
  std::atomic<std::uint64_t> summary;  ///< Bit N stands for each word whose index is N modulo 64.
  std::array<std::atomic<std::uint64_t>, kWords> ready;
};

/// A sender claims a receive here. The receiver's poll then fills the oldest buffer.
struct alignas(kCacheLine) ReceiveQueueRecord {
  std::atomic<Index> owner;
  Index device;
  std::atomic<std::uint64_t> posted;
  std::atomic<std::uint64_t> doorbells;
  alignas(kCacheLine) std::atomic<std::uint64_t> claimed;
  std::atomic<std::uint64_t> posted_as_seen;  ///< Spares senders the receiver's cache line.
  std::atomic<std::uint64_t> longest;         ///< Of all buffers ever posted.
};

/// A queue pair's number is a byte that varies, and then the record's index.
struct alignas(kCacheLine) QpRecord {
  std::atomic<Index> owner;
  std::atomic<std::uint32_t> qp_num;
  std::atomic<std::uint32_t> dest_qp_num;
  std::atomic<ibv_qp_state> state;
  std::uint8_t generation;
  std::uint8_t timeout, retry_cnt, rnr_retry, min_rnr_timer, max_rd_atomic, max_dest_rd_atomic;
  unsigned access;
  Index device, receive_cq, slot_in_cq, receive_queue;
  Serial domain;
  Bell async_events;

  // The peer's thread that is sending to this queue pair, and what it is copying.
  alignas(kCacheLine) std::atomic<std::uint64_t> visitor;  ///< Its process, and then its thread id.
  std::atomic<std::uint32_t> visited_key;
  bool has_had_a_packet;
  iovec visited_range;
  std::uint32_t write_lap, write_offset;

  alignas(kCacheLine) std::atomic<std::uint32_t> messages;
  std::atomic<std::uint32_t> read_lap;
  alignas(kCacheLine) Counters counters;
};

/// What one side of a connection tells the other.
struct Offer {
  std::array<std::uint8_t, 196> private_data;
  std::uint8_t private_data_len, responder_resources, initiator_depth;
  std::uint8_t retry_count, rnr_retry_count, srq;
  std::uint32_t qp_num;
};

enum class CmState {
  idle,
  address_resolved,
  route_resolved,
  listening,
  request_sent,
  request_received,
  reply_sent,
  reply_received,
  established,
  disconnect_sent,
  disconnect_received,
  closed,
};

/// Names a connection manager's id, which may since have been destroyed.
struct IdName {
  Index index;
  Serial serial;
};

struct IdState {
  Serial serial;
  CmState state;
  void* handle;  ///< In the owner's memory. Null until a connect request has been read.
  Index channel, host, device, peer_device;
  SocketAddress local, remote;
  bool holds_port, reuses_address, one_family;
  Index next_on_port;
  IdName peer, listener;
  int backlog;  ///< What is left of it.
  Offer ours, theirs;
  Nanoseconds resend_at, resend_interval;
  int resends;
};

struct IdRecord : IdState {
  std::atomic<Index> owner;
};

struct EventRecord {
  std::atomic<Index> owner;
  Index next;
  IdName id;
  rdma_cm_event_type type;
  int status;
  Offer offer;
};

/// Its FIFO holds one token while it has events.
struct ChannelRecord {
  std::atomic<Index> owner;
  Bell bell;
  Index first, last;
};

constexpr Index kMaxQps = 1U << 16U;

/// One of the two halves of a queue pair's inbox, which see. It holds RFC 8797's largest inline
/// message, and all inboxes together still fit in the address space that Valgrind leaves a program.
using InboxHalf = std::array<std::byte, std::size_t{320} * 1024>;

struct Layout {
  std::uint64_t size;  ///< Of this structure, once it is initialised.
  pthread_mutex_t mutex;
  std::atomic<Serial> serials;
  std::atomic<Nanoseconds> next_reaping;
  std::uint32_t ephemeral_ports;
  std::array<Index, 65536> first_on_port;
  Table<DeviceRecord, 2048> devices;
  Table<ProcessRecord, 4096> processes;
  Table<ContextRecord, 16384> contexts;
  Table<KeyRecord, 1U << 22U> keys;
  Table<CqRecord, kMaxQps> cqs;
  Table<ReceiveQueueRecord, 2 * kMaxQps> receive_queues;
  Table<QpRecord, kMaxQps> qps;
  Table<IdRecord, 4 * kMaxQps> ids;
  Table<EventRecord, 16 * kMaxQps> events;
  Table<ChannelRecord, kMaxQps> channels;
  alignas(4096) std::array<std::array<InboxHalf, 2>, kMaxQps> inboxes;
};

}  // namespace rpcrdma::standin
