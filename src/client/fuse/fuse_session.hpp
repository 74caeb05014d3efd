#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "client/fs/file_system.hpp"
#include "client/options/options.hpp"
#include "rpcrdma/event_loop.hpp"

namespace rpcrdma::mount {

/// A file system, mounted in the kernel and served on the loop.
class FuseSession {
 public:
  FuseSession(EventLoop& loop, client::FileSystem& files);
  ~FuseSession();

  /// Returns once the mount is usable. Whatever the result, await serve() next.
  client::Async<Result<void>> mount(const std::string& source, const std::string& mount_point,
                                    const Options& options);

  /// Serves until the mount ends, and releases what the kernel held. Shut the file system down
  /// next.
  client::Async<void> serve();

  /// Whether the kernel will send no more requests.
  bool has_ended() const;

  /// Ends the mount, even if it is in use, and limits how long what is left waits for the server.
  void stop();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace rpcrdma::mount
