#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "client/file_system.hpp"
#include "mount/options.hpp"
#include "rpcrdma/event_loop.hpp"

namespace rpcrdma::mount {

/// Makes a path absolute and free of links, and checks that it is a folder to mount on.
Result<std::string> resolve_mount_point(const std::string& path);

/// A file system, mounted in the kernel and served on the loop.
class Session {
 public:
  Session(EventLoop& loop, client::FileSystem& files);
  ~Session();

  /// Returns once the mount is usable. Whatever the result, await serve() next.
  client::Async<Result<void>> mount(const std::string& source, const std::string& mount_point,
                                    const GenericFlags& flags);

  /// Serves until the mount ends, then writes out what is left and shuts the file system down.
  /// Returns whether all data reached the server.
  client::Async<bool> serve();

  /// Ends the mount, even if it is in use, and limits how long what is left waits for the server.
  void stop();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace rpcrdma::mount
