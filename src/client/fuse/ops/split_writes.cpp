#include "client/fuse/ops/split_writes.hpp"

#include <unistd.h>

namespace rpcrdma::mount {
namespace {

constexpr std::size_t kMostWriters = 64;
constexpr Duration kLookPeriod = std::chrono::milliseconds(20);

}  // namespace

bool SplitWrites::may_continue(nfs::ByteRange range) noexcept {
  const auto page_size = static_cast<std::uint64_t>(::getpagesize());
  return range.begin % page_size != 0 && range.end % page_size == 0;
}

void SplitWrites::add(pid_t thread, const client::InodePtr& inode) {
  if (writers_.size() == kMostWriters) {
    writers_.pop_front();
  }
  writers_.push_back({thread, inode->nodeid, inode});
  timer_.start(kLookPeriod, [this] { look_at_threads(); });
}

bool SplitWrites::end_write_if(const Writer& writer, bool has_ended) {
  const client::InodePtr inode = writer.inode.lock();
  if (!inode || !inode->writes) {
    return false;
  }
  if (has_ended) {
    inode->writes->end_write();
  }
  return inode->writes->awaits_rest_of_write();
}

/// An FSYNC or SETATTR is sent under the inode's lock, which write(2) holds too.
void SplitWrites::note(const fuse_in_header& request) {
  std::erase_if(writers_, [&](const Writer& writer) {
    const bool is_same_file = request.nodeid == writer.nodeid;
    if (is_same_file && request.opcode == FUSE_WRITE) {
      return true;
    }
    const bool has_ended = (request.pid != 0 && static_cast<pid_t>(request.pid) == writer.thread) ||
                           (is_same_file && request.opcode == FUSE_FSYNC) ||
                           (is_same_file && request.opcode == FUSE_SETATTR) ||
                           (is_same_file && request.opcode == FUSE_FLUSH && writer.thread == 0);
    return has_ended && !end_write_if(writer, true);
  });
}

void SplitWrites::look_at_threads() {
  std::erase_if(writers_, [this](const Writer& writer) {
    return !end_write_if(writer, !kernel_.may_be_appending(writer.thread));
  });
  if (!writers_.empty()) {
    timer_.start(kLookPeriod, [this] { look_at_threads(); });
  }
}

}  // namespace rpcrdma::mount
