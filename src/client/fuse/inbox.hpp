#pragma once

#include <array>
#include <vector>

#include "client/fuse/device/fuse_device.hpp"
#include "client/fuse/device/kernel_request.hpp"
#include "client/journal/write_slab.hpp"

namespace rpcrdma::mount {

/// Keeps each request in the journal from the moment that it is read until its reply.
///
/// The kernel gives a request out once. So it is read straight into the arena, where a successor
/// finds it, and gets a record of its own before that buffer is used again.
class Inbox {
 public:
  /// A request, with what keeps it.
  struct Item {
    KernelRequest request;
    Buffer data;  ///< Of a WRITE.
    client::Record saved;
  };

  explicit Inbox(client::Journal& journal) noexcept : journal_(journal) {}

  /// Where to read a request.
  struct Place {
    std::span<const iovec> parts() const noexcept { return std::span(all).first(count); }

    std::array<iovec, 3> all{};
    std::size_t count = 0;
  };

  /// There is a buffer for each request that is read at the same time. While writes come, the first
  /// has the room of a WriteSlab in the place where a WRITE's data begins.
  Place place(std::size_t index = 0);

  /// Frees the buffers beyond the first `count`.
  void keep_buffers(std::size_t count) { slots_.resize(std::min(count, slots_.size())); }

  /// Takes the request that has been read. Its parts are valid until the next read. A request that
  /// cannot be parsed gets EINVAL.
  std::optional<Item> take(FuseChannel& channel, std::size_t size, std::size_t index = 0);

  /// The requests that a predecessor has read and the kernel still waits for, in their order. The
  /// parts of each are valid while its record lasts.
  std::vector<Item> inherit(FuseChannel& channel);

 private:
  struct Slot {
    Buffer buffer;
    client::Record saved;
  };

  void prepare_slab(const KernelRequest& request);
  Item save(const KernelRequest& request, Buffer data);

  client::Journal& journal_;
  std::vector<Slot> slots_;
  client::WriteSlab slab_{journal_};
};

}  // namespace rpcrdma::mount
