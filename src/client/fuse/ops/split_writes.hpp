#pragma once

#include <unistd.h>

#include <deque>

#include "client/fuse/device/abi.hpp"
#include "client/inode/inode.hpp"

namespace rpcrdma::mount {

/// The kernel ends a WRITE at the end of a page that it has only in part, and sends the rest of the
/// write(2) as another. Another node's append must not come between the two, so WriteBehind waits
/// for the second. This ends that wait once a request shows that no second one will come.
class SplitWrites {
 public:
  static bool may_continue(nfs::ByteRange range) noexcept {
    const auto page_size = static_cast<std::uint64_t>(::getpagesize());
    return range.begin % page_size != 0 && range.end % page_size == 0;
  }

  /// Call it for an append that may continue.
  void add(std::uint32_t thread, const client::InodePtr& inode) {
    constexpr std::size_t kMostWriters = 64;
    if (writers_.size() == kMostWriters) {
      writers_.pop_front();
    }
    writers_.push_back({thread, inode->nodeid, inode});
  }

  /// Call it for each request. An FSYNC is sent under the inode's lock, which write(2) holds too.
  void note(const fuse_in_header& request) {
    std::erase_if(writers_, [&](const Writer& writer) {
      const bool is_same_file = request.nodeid == writer.nodeid;
      if (is_same_file && request.opcode == FUSE_WRITE) {
        return true;
      }
      if (request.pid != writer.thread && !(is_same_file && request.opcode == FUSE_FSYNC)) {
        return false;
      }
      if (const client::InodePtr inode = writer.inode.lock(); inode && inode->writes) {
        inode->writes->end_write();
      }
      return true;
    });
  }

 private:
  struct Writer {
    std::uint32_t thread = 0;
    client::NodeId nodeid = 0;
    std::weak_ptr<client::Inode> inode;
  };

  std::deque<Writer> writers_;
};

}  // namespace rpcrdma::mount
