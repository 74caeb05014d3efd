#pragma once

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <array>
#include <filesystem>
#include <thread>
#include <vector>

#include "support/unique_fd.hpp"

namespace rpcrdma::server {

/// An empty FUSE file system, in a mount namespace of this thread's own. Once it is stopped,
/// whatever touches it hangs in the kernel until it is destroyed.
class StoppableFileSystem {
 public:
  explicit StoppableFileSystem(std::filesystem::path path)
      : path_(std::move(path)), device_(::open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK)) {
    const std::string options =
        "rootmode=40000,user_id=0,group_id=0,allow_other,fd=" + std::to_string(device_.get());
    if (::unshare(CLONE_NEWNS) == 0 && ::mount("", "/", "", MS_REC | MS_PRIVATE, "") == 0 &&
        ::mount("stoppable", path_.c_str(), "fuse", 0, options.c_str()) == 0) {
      thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
    }
  }
  ~StoppableFileSystem() {
    stop();
    device_.reset();
    ::umount2(path_.c_str(), MNT_DETACH);
  }

  bool running() const { return thread_.joinable(); }
  void stop() { thread_ = {}; }

 private:
  void serve(const std::stop_token& stop) const {
    std::vector<fuse_in_header> buffer(4096);
    for (pollfd ready{device_.get(), POLLIN}; !stop.stop_requested(); ::poll(&ready, 1, 20)) {
      if (::read(device_.get(), buffer.data(), buffer.size() * sizeof buffer[0]) <= 0) {
        continue;
      }
      if (const fuse_in_header& call = buffer[0]; call.opcode == FUSE_INIT) {
        reply(call, fuse_init_out{.major = 7, .minor = 26, .max_write = 4096});
      } else if (call.opcode == FUSE_GETATTR) {
        reply(call, fuse_attr_out{.attr = {.ino = 1, .mode = S_IFDIR | 0777, .nlink = 2}});
      } else {
        reply(call, 0, -ENOSYS);
      }
    }
  }

  template <typename Body>
  void reply(const fuse_in_header& call, Body body, int error = 0) const {
    const std::size_t size = error == 0 ? sizeof body : 0;
    fuse_out_header header{static_cast<std::uint32_t>(sizeof header + size), error, call.unique};
    const std::array<iovec, 2> parts{{{&header, sizeof header}, {&body, size}}};
    [[maybe_unused]] const auto sent = ::writev(device_.get(), parts.data(), parts.size());
  }

  std::filesystem::path path_;
  UniqueFd device_;
  std::jthread thread_;
};

}  // namespace rpcrdma::server
