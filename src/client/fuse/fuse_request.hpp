#pragma once

#include <fuse_lowlevel.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "client/fuse/mount_state.hpp"

namespace rpcrdma::mount {

using client::Async;
using client::AsyncResult;
using client::Inode;
using client::InodePtr;

struct stat to_stat(const client::FileSystem& files, const Inode& inode);

/// One request from the kernel about one node. It gets exactly one reply.
class FuseRequest {
 public:
  FuseRequest(fuse_req_t raw, FuseInodePtr about);
  FuseRequest(FuseRequest&& other) noexcept;
  FuseRequest& operator=(FuseRequest&&) = delete;
  ~FuseRequest();

  client::FileSystem& files() const noexcept { return mount.files; }
  client::Interruption* interruption() const noexcept { return &entry_->interruption; }
  void set_wait(WaitKind wait) { mount.watchdog.set_wait(entry_, wait); }

  /// For a page that is written back: the end of any of these processes interrupts the operation.
  void watch_processes(std::span<const pid_t> processes);

  /// The thread that asked, or 0 if it is outside our process namespace.
  pid_t thread() const noexcept { return fuse_req_ctx(raw_)->pid; }

  /// Whether the cache may answer, which is only if the thread's system call is known to allow it.
  client::AnswerSource source() const;

  /// The process that asked, with its groups; or, given an open file, its opener.
  client::Caller caller(const client::OpenFilePtr& file = nullptr) const;

  /// The same, for an operation that the kernel has judged on a second node too.
  client::Caller caller(const Inode& other) const;

  MountPointDentries::Requester requester() const noexcept {
    return {thread(), fuse_req_ctx(raw_)->uid};
  }

  /// Gives what any signal requests, for a wait that is to end as that for a local lock does.
  client::Interruption* yield_to_signals();

  /// The open file that the kernel means.
  FuseFile& handle(const fuse_file_info& info) const { return mount.handles.at(info.fh); }
  const client::OpenFilePtr& file(const fuse_file_info& info) const { return handle(info).file; }

  /// For one of libfuse's reply functions.
  [[nodiscard]] fuse_req_t finish();

  void reply_error(int number) { fuse_reply_err(finish(), number); }

  template <typename Value>
  void reply_status(const client::FileResult<Value>& outcome) {
    reply_error(outcome ? 0 : outcome.error().number);
  }

  /// A file that is gone from the server is described as it was last, with no links.
  void reply_attributes(const client::FileResult<void>& outcome, bool is_gone);

  /// To a SETATTR, with the size that it was to set.
  void reply_changed_attributes(const client::FileResult<void>& outcome,
                                std::optional<std::uint64_t> new_size);

  /// Makes the kernel ask for the node's attributes before it next uses them. It never blocks.
  void expire_attributes() const { mount.kernel.expire_attributes(inode->nodeid); }

  /// Replies with a name in this directory, and lends its node to the kernel.
  void reply_entry(std::string_view name, const client::FileResult<InodePtr>& found);

  /// Fails a LOOKUP in a way that detaches no mount: see MountPointDentries.
  void reply_failed_lookup(std::string_view name, int error);

  /// The error that an earlier LOOKUP of this node owes the caller, or 0.
  int take_deferred_error() {
    return mount.mount_point_dentries.take_error(inode->nodeid, requester(), mount.scheduler.now());
  }

  /// Whether each use of the file's name in this directory must come to us, because its LOOKUP is
  /// the only place for a check that the kernel has been told not to make.
  bool is_guarded_at_lookup(const Inode& named) const;

  /// Describes a name in this directory.
  fuse_entry_param entry(std::string_view name, const Inode& named) const;

  /// Has the kernel remember that a name is missing from this directory, as long as is safe.
  void reply_missing(std::string_view name);

  MountState& mount;
  FuseInodePtr fuse_inode;
  InodePtr inode;

 private:
  client::Caller caller_on(std::initializer_list<const Inode*> inodes) const;

  fuse_req_t raw_;
  Watchdog::Entry entry_;
};

/// Runs `operation` on the node. libfuse's arguments are gone by its first wait, so pass copies.
template <typename... Parameters, typename... Arguments>
void start(fuse_req_t raw, fuse_ino_t nodeid, Async<void> (*operation)(FuseRequest, Parameters...),
           Arguments&&... arguments) {
  MountState& mount = MountState::of(raw);
  mount.shrinker.keep_to_limit();
  if (FuseInodePtr fuse_inode = mount.fuse_inodes.use(nodeid)) {
    mount.operations.spawn(
        operation(FuseRequest(raw, std::move(fuse_inode)), std::forward<Arguments>(arguments)...));
  } else {
    fuse_reply_err(raw, ESTALE);
  }
}

}  // namespace rpcrdma::mount
