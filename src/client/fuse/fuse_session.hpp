#pragma once

// This directory is the kernel's side of a mount. It owns the FUSE session, the nodeids and the
// open files. ops/ has a handler for each request, cache/ keeps the kernel's caches coherent, and
// kernel/ acts on the kernel through notifications and system calls.
//
// Everything runs on the mount's event loop, except the blocking system calls of kernel/ and of the
// InodeShrinker, and the copies of CopyThreads. It calls the parts of client::FileSystem, and never
// the protocol's operations. To follow a write from the kernel's request to its COMMIT, start at
// ops/file_operations.cpp.

#include <cstdint>
#include <memory>
#include <string>

#include "client/fs/file_system.hpp"
#include "client/options/options.hpp"
#include "rpcrdma/event_loop.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// How many threads may copy data, of each kind: `copy_threads=`, or its default.
std::size_t count_copy_threads(const Options& options);

/// The FUSE session: mounts a FileSystem in the kernel, and reads and serves its requests on the
/// loop.
class FuseSession {
 public:
  FuseSession(EventLoop& loop, client::FileSystem& files);
  ~FuseSession();

  /// Returns once the mount is usable. Whatever the result, await serve() next.
  client::Async<Result<void>> mount(const std::string& source, const std::string& mount_point,
                                    const Options& options);

  /// For a successor, in place of mount(). `device` is empty if the mount has ended. After a
  /// failure the process must exit at once, with no destructor run. `suspects_requests` is as for
  /// restart_requests().
  Result<void> take_over(UniqueFd device, const std::string& mount_point, const Options& options,
                         bool suspects_requests);

  /// /dev/fuse, or a negative number; and the mount's device number.
  int device() const;
  dev_t file_system() const;

  /// Serves until the mount ends, and releases what the kernel held. Shut the file system down
  /// next. `on_closing` must have every other holder of the device close it.
  client::Async<void> serve(Task on_closing);

  /// Whether the kernel will send no more requests.
  bool has_ended() const;

  /// Ends the mount, even if it is in use, and limits how long unwritten data waits for the server.
  void stop();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace rpcrdma::mount
