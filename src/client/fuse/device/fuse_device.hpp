#pragma once

#include <sys/uio.h>

#include "client/fuse/device/abi.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// Where replies and notifications go. Any thread may use it.
class FuseChannel {
 public:
  virtual ~FuseChannel() = default;

  /// Each returns 0 or an errno value. ENOENT from a reply means that the kernel no longer waits
  /// for it, and has taken nothing from it. A reply with an error has no body.
  int reply(std::uint64_t unique, int error, ByteView first = {}, ByteView second = {}) {
    return send({.error = -error, .unique = unique}, first, second);
  }
  int notify(std::int32_t code, ByteView first, ByteView second = {}) {
    return send({.error = code}, first, second);
  }

  /// Whether the kernel still waits for the reply to a request that has been read. If its process
  /// has had a signal, the kernel also sends the INTERRUPT again.
  bool is_awaited(std::uint64_t unique);

 protected:
  /// Writes one whole message.
  virtual int write(std::span<const iovec> parts) = 0;

 private:
  int send(fuse_out_header header, ByteView first, ByteView second);
};

/// An open /dev/fuse that belongs to a mount, or none. It never blocks in a read.
class FuseDevice final : public FuseChannel {
 public:
  struct Received {
    std::size_t size = 0;  ///< Zero if no request is queued.
    bool ended = false;    ///< The file system was unmounted, or its connection aborted.
  };

  void adopt(UniqueFd descriptor);
  void close() noexcept { descriptor_.reset(); }
  int descriptor() const noexcept { return descriptor_.get(); }

  /// Reads one request. The parts together must have room for the largest WRITE.
  Received read(std::span<const iovec> parts) const;
  bool has_ended() const;

 private:
  int write(std::span<const iovec> parts) override;

  UniqueFd descriptor_;
};

}  // namespace rpcrdma::mount
