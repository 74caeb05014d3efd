#include "client/fuse/takeover.hpp"

#include <set>

#include <fmt/core.h>
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

using client::RecordKind;

void inherit_file_handles(MountState& mount, client::InheritedFiles& files,
                          const std::set<RequestId>& unanswered) {
  for (client::Record& record : mount.files.context.journal().inherit(RecordKind::file_handle)) {
    std::uint64_t id = 0;
    FuseFile handle;
    record.read(id, handle);
    mount.last_handle = std::max(mount.last_handle, handle.fh);
    const auto file = files.find(id);
    if (unanswered.contains(handle.opened_by) || file == files.end()) {
      continue;
    }
    handle.fuse_inode = mount.fuse_inodes.find(file->second->inode->nodeid);
    if (handle.fuse_inode) {
      handle.file = std::move(files.extract(file).mapped());
      handle.saved = std::move(record);
      mount.add_handle(std::move(handle));
    }
  }
}

void inherit_directory_handles(MountState& mount, const std::set<RequestId>& unanswered) {
  client::FileSystem& files = mount.files;
  for (client::Record& record : files.context.journal().inherit(RecordKind::directory_handle)) {
    std::uint64_t fh = 0;
    RequestId opened_by = 0;
    client::NodeId nodeid = 0;
    Credentials opener;
    std::uint64_t verifier = 0;
    record.read(fh, opened_by, nodeid, opener, verifier);
    mount.last_handle = std::max(mount.last_handle, fh);
    if (client::InodePtr directory = files.inodes.inherited(nodeid);
        directory && !unanswered.contains(opened_by)) {
      mount.listings[fh] = {
          fh, opened_by,
          files.directory_reader.reopen(std::move(directory), std::move(opener), verifier),
          std::move(record)};
    }
  }
}

bool must_run(const fuse_in_header& header) {
  return header.opcode == FUSE_WRITE || header.opcode == FUSE_RELEASE ||
         header.opcode == FUSE_RELEASEDIR;
}

}  // namespace

std::vector<Inbox::Item> inherit_mount_state(MountState& mount) {
  std::vector<Inbox::Item> requests = mount.inbox.inherit(mount.channel);
  std::set<RequestId> unanswered;
  for (const Inbox::Item& item : requests) {
    unanswered.insert(item.request.header.unique);
  }
  client::InheritedFiles files = mount.files.take_over();
  for (const auto& [nodeid, inode] : mount.files.inodes.all_inherited()) {
    mount.fuse_inodes.inherit(inode);
  }
  mount.mount_point_dentries.inherit();
  inherit_file_handles(mount, files, unanswered);
  inherit_directory_handles(mount, unanswered);
  mount.retries.inherit(files, unanswered);
  for (auto& [id, file] : files) {
    mount.files.opener.release(std::move(file));
  }
  return requests;
}

void restart_requests(MountState& mount, std::vector<Inbox::Item> requests,
                      bool suspects_requests) {
  // The predecessor may have been in the middle of correcting a file's pages or size.
  std::set<FuseInodePtr> open;
  for (const auto& [fh, handle] : mount.handles) {
    if (open.insert(handle.fuse_inode).second) {
      mount.cache.repair(handle.fuse_inode);
    }
  }
  for (Inbox::Item& item : requests) {
    const fuse_in_header& header = item.request.header;
    if (suspects_requests && !must_run(header)) {
      mount.files.context.log(
          {.level = LogLevel::error,
           .event = "request_failed",
           .message = fmt::format("workers keep crashing, so FUSE request {} of process {} fails "
                                  "with EIO, in case it is the cause",
                                  header.opcode, header.pid)});
      Responder(mount.channel, header.unique, std::move(item.saved)).error(EIO);
    } else {
      dispatch(mount, std::move(item), true);
    }
  }
  mount.files.inodes.end_takeover();
  mount.files.context.journal().end_takeover();
}

}  // namespace rpcrdma::mount
