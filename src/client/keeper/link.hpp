#pragma once

// A mount is two processes. The worker serves it. The keeper only holds what must outlive the
// worker, and starts the next one; the worker does the same for the keeper. This directory has the
// keeper, and the worker's side of their link. docs/dev/takeover.md tells the whole story.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "client/keeper/namespaces.hpp"
#include "rpcrdma/result.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// The descriptors that both processes hold.
struct Holdings {
  UniqueFd arena;
  UniqueFd device;  ///< /dev/fuse, from the mount until the unmount.
  UniqueFd result;  ///< See result_file.hpp.
  Namespaces namespaces;
};

/// The two ends may run different releases, so the numbers never change, and an end ignores one
/// that it does not know.
enum class NoteKind : std::uint8_t {
  // From a worker.
  detach = 1,  ///< Leave the terminal, and let mount(8) return.
  result_file,
  mounted,  ///< With the device.
  closing,  ///< Close the device.
  finished,
  wants_upgrade,
  ready,    ///< It is the new program, and is able to take over.
  serving,  ///< It has taken over.

  // From the keeper.
  stop = 64,
  yield,  ///< Exit at once, for a successor.
  take_over,
  upgrade_failed,
};

struct Note {
  NoteKind kind{};
  std::uint8_t exit_code = 0;  ///< With `finished`.
  std::string text;
  UniqueFd descriptor;
};

/// One end of the socket between a keeper and a worker, or none. The end of the other's process
/// closes it.
class Link {
 public:
  static Result<std::pair<Link, Link>> make_pair();

  Link() = default;
  explicit Link(UniqueFd socket) noexcept : socket_(std::move(socket)) {}

  explicit operator bool() const noexcept { return socket_ && !is_closed_; }
  int descriptor() const noexcept { return is_closed_ ? -1 : socket_.get(); }

  /// Neither blocks. A failure to send is ignored, since the link's closing tells of it.
  void send(const Note& note, int descriptor = -1) const;

  /// None if no note waits. If the other end is gone, the link tests false afterwards, though its
  /// descriptor stays open.
  std::optional<Note> receive();

  /// Whether receive() has something to report, within that many milliseconds, or ever if negative.
  bool await(int milliseconds) const;

 private:
  UniqueFd socket_;
  bool is_closed_ = false;
};

}  // namespace rpcrdma::mount
