#pragma once

#include "standin/device/process.hpp"

namespace rpcrdma::standin {

/// Counts the events that name an object. As in libibverbs, destroying it waits for their
/// acknowledgement.
class Unacknowledged {
 public:
  void add() { ++count_; }
  void acknowledge(unsigned count) { count_ -= count; }
  void wait() const;

 private:
  std::atomic<unsigned> count_ = 0;
};

/// A device between its arrival and its removal. It is never freed.
struct Device : ibv_device {
  bool is_removed() const { return record->removals != removals; }

  Index index;
  DeviceRecord* record;
  std::uint32_t removals;
  struct Context* managers_context;  ///< The one that librdmacm shares among its ids.
};

class CompletionQueue;

struct Context : ibv_context {
  static Context& of(ibv_context* context) { return *static_cast<Context*>(context); }
  /// Null, with errno set, if the device is removed or cannot be opened.
  static Context* for_manager(Index device);

  Device& own_device() const { return *static_cast<Device*>(device); }
  const CardProfile& card() const { return process.settings.card; }

  /// Begins a verb that goes through the kernel. Returns 0, or EIO once the device is removed.
  int command(std::string_view verb, std::size_t commands) const;
  /// The same for a verb that destroys, which RDMAV_ALLOW_DISASSOC_DESTROY lets through.
  int release(std::string_view verb, std::size_t commands) const;
  void raise(ibv_event_type type, std::uint32_t subject) const;

  Process& process;
  ContextRecord& record;
  Bell events;
  std::mutex cqs_mutex;
  std::map<std::uint32_t, CompletionQueue*> cqs;  ///< By their tokens.
};

struct Domain : ibv_pd {
  static Domain& of(ibv_pd* domain) { return *static_cast<Domain*>(domain); }

  Serial serial;
  std::atomic<int> users;
};

/// The GID that goes with one of a device's addresses, and its place in the port's table.
ibv_gid_entry gid_of(Fabric& fabric, Index device, const Ip& address);

}  // namespace rpcrdma::standin
