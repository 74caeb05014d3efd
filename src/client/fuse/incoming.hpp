#pragma once

#include <array>
#include <string>

#include "client/fuse/device/fuse_device.hpp"
#include "client/fuse/device/kernel_request.hpp"
#include "client/fuse/device/replies.hpp"
#include "client/journal/journal.hpp"
#include "rpcrdma/buffer.hpp"

namespace rpcrdma::mount {

struct MountState;

/// The duty to reply to one request. Call one method, once. Those that return a value tell whether
/// the kernel took the reply, which it does not once the connection has ended.
class [[nodiscard]] Responder {
 public:
  /// `saved` is the request's record, which is erased after the reply.
  Responder(FuseChannel& channel, std::uint64_t unique, client::Record saved) noexcept
      : channel_(&channel), unique_(unique), saved_(std::move(saved)) {}

  /// Zero stands for success with no body.
  void error(int number) { (void)reply(number, {}, {}); }

  bool bytes(ByteView first, ByteView second = {}) { return reply(0, first, second); }
  template <typename Struct>
  bool send(const Struct& body) {
    return bytes(view_of(body));
  }

  /// The same as bytes(), for any thread. The record lasts until the loop destroys this object.
  void bytes_off_loop(ByteView body) const { (void)channel_->reply(unique_, 0, body); }

 private:
  bool reply(int error, ByteView first, ByteView second) {
    const bool is_taken = channel_->reply(unique_, error, first, second) == 0;
    saved_.erase();
    return is_taken;
  }

  FuseChannel* channel_;
  std::uint64_t unique_;
  client::Record saved_;
};

/// A request on its way to its handler. The parts of `request` are gone by the handler's first
/// wait, so pass copies on.
struct Incoming {
  template <typename Struct>
  Struct arguments() const noexcept {
    return request.arguments<Struct>();
  }
  std::uint64_t nodeid() const noexcept { return request.header.nodeid; }
  std::string name() const { return std::string(request.name); }

  MountState& mount;
  KernelRequest request;
  Responder responder;
  Buffer data;                ///< Of a WRITE.
  bool is_inherited = false;  ///< A predecessor has read it, and may have begun on it.
};

/// The handler of each opcode, or null.
using Handlers = std::array<void (*)(Incoming&), kOpcodeSyncfs + 1>;

}  // namespace rpcrdma::mount
