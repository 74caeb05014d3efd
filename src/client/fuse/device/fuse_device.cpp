#include "client/fuse/device/fuse_device.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>

namespace rpcrdma::mount {

int FuseChannel::send(fuse_out_header header, ByteView first, ByteView second) {
  header.len = static_cast<std::uint32_t>(sizeof header + first.size() + second.size());
  std::array<iovec, 3> parts{};
  std::size_t count = 0;
  for (const ByteView part : {view_of(header), first, second}) {
    if (!part.empty()) {
      parts.at(count++) = {const_cast<std::byte*>(part.data()), part.size()};
    }
  }
  return write(std::span(parts).first(count));
}

/// This is the reply to the request's INTERRUPT that asks for that again. The kernel looks the
/// request up first, and then gives EINVAL if it was not interrupted.
bool FuseChannel::is_awaited(std::uint64_t unique) {
  constexpr std::uint64_t kInterruptBit = 1;
  const int error = reply(unique | kInterruptBit, EAGAIN);
  return error == 0 || error == EINVAL;
}

void FuseDevice::adopt(UniqueFd descriptor) {
  descriptor_ = std::move(descriptor);
  ::fcntl(descriptor_.get(), F_SETFL, ::fcntl(descriptor_.get(), F_GETFL) | O_NONBLOCK);
}

FuseDevice::Received FuseDevice::read(std::span<const iovec> parts) const {
  const ssize_t size =
      parts.size() == 1 ? ::read(descriptor_.get(), parts[0].iov_base, parts[0].iov_len)
                        : ::readv(descriptor_.get(), parts.data(), static_cast<int>(parts.size()));
  if (size > 0) {
    return {static_cast<std::size_t>(size)};
  }
  // Any other error concerns one request, which the kernel has failed itself.
  return {.ended = size == 0 || errno == ENODEV || errno == ECONNABORTED || errno == EBADF ||
                   errno == EPERM};
}

bool FuseDevice::has_ended() const {
  pollfd device{.fd = descriptor_.get()};
  return !descriptor_ || (::poll(&device, 1, 0) == 1 && (device.revents & POLLERR) != 0);
}

int FuseDevice::write(std::span<const iovec> parts) {
  return ::writev(descriptor_.get(), parts.data(), static_cast<int>(parts.size())) < 0 ? errno : 0;
}

}  // namespace rpcrdma::mount
