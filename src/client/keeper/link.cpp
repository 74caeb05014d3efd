#include "client/keeper/link.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <span>

#include "client/fuse/device/descriptor_passing.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

/// A note is its kind, its exit code and its text.
constexpr std::size_t kNoteHeadSize = 2;
constexpr std::size_t kMaxNoteSize = 1024;

}  // namespace

Result<std::pair<Link, Link>> Link::make_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return errno_error(errno, "cannot make a socket");
  }
  return std::pair(Link(UniqueFd(ends[0])), Link(UniqueFd(ends[1])));
}

void Link::send(const Note& note, int descriptor) const {
  std::string bytes{static_cast<char>(note.kind), static_cast<char>(note.exit_code)};
  bytes += note.text.substr(0, kMaxNoteSize - kNoteHeadSize);
  (void)send_with_descriptor(socket_.get(), std::as_bytes(std::span(bytes)), descriptor);
}

std::optional<Note> Link::receive() {
  std::array<char, kMaxNoteSize> bytes{};
  Note note;
  ssize_t size = -1;
  // A peer that dies with notes unread leaves ECONNRESET, which comes before those that it sent.
  do {
    size = receive_with_descriptor(socket_.get(), std::as_writable_bytes(std::span(bytes)),
                                   note.descriptor);
  } while (size < 0 && errno == ECONNRESET);
  is_closed_ = is_closed_ || size == 0;
  if (size < static_cast<ssize_t>(kNoteHeadSize)) {
    return std::nullopt;
  }
  note.kind = static_cast<NoteKind>(bytes[0]);
  note.exit_code = static_cast<std::uint8_t>(bytes[1]);
  note.text.assign(bytes.begin() + kNoteHeadSize, bytes.begin() + size);
  return note;
}

bool Link::await(int milliseconds) const {
  pollfd socket{.fd = socket_.get(), .events = POLLIN};
  return TEMP_FAILURE_RETRY(::poll(&socket, 1, milliseconds)) > 0;
}

}  // namespace rpcrdma::mount
