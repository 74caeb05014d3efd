#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "client/fuse/incoming.hpp"
#include "client/fuse/mount_state.hpp"

namespace rpcrdma::mount {

using client::Async;
using client::AsyncResult;
using client::Inode;
using client::InodePtr;

fuse_attr to_fuse_attr(const client::FileSystem& files, const Inode& inode);

/// One request from the kernel about one inode. It gets exactly one reply.
class FuseRequest {
 public:
  FuseRequest(Incoming& incoming, FuseInodePtr about);
  FuseRequest(FuseRequest&& other) noexcept;
  FuseRequest& operator=(FuseRequest&&) = delete;
  ~FuseRequest();

  client::FileSystem& files() const noexcept { return mount.files; }
  client::Interruption* interruption() const noexcept { return &entry_->interruption; }
  void set_wait(WaitKind wait) { mount.watchdog.set_wait(entry_, wait); }

  /// For the writeback of a mapped page: the death of any of these processes interrupts the
  /// operation.
  void watch_processes(std::span<const pid_t> processes);

  /// The thread that asked, or 0 if it is outside our process namespace.
  pid_t thread() const noexcept { return static_cast<pid_t>(header_.pid); }

  /// The cache may answer only if the thread's system call is known, and is one that allows it.
  client::AnswerSource source() const;

  /// The process that asked, with its groups; or, given an open file, its opener.
  client::Caller caller(const client::OpenFilePtr& file = nullptr) const;

  /// The same, for an operation in which the kernel has checked permission on a second inode too.
  client::Caller caller(const Inode& other) const;

  RequestId id() const noexcept { return header_.unique; }

  /// For a request that must not take effect twice. Null if the mount can have no successor.
  const std::shared_ptr<client::Receipt>& receipt();

  /// A caller with that receipt.
  client::Caller once(client::Caller caller) {
    caller.receipt = receipt();
    return caller;
  }

  /// Whether a predecessor's call, made as once(), has done what this request asks.
  AsyncResult<bool> is_done();

  MountPointDentries::Requester requester() const noexcept { return {thread(), header_.uid}; }

  /// For a lock wait, which any signal ends, as it would for a local lock. Returns the interruption
  /// that such a signal requests.
  client::Interruption* yield_to_signals();

  /// The open file that the request's `fh` refers to.
  FuseFile& handle(std::uint64_t fh) const { return mount.handles.at(fh); }
  const client::OpenFilePtr& file(std::uint64_t fh) const { return handle(fh).file; }

  /// Ends the request. Reply at once.
  Responder finish();

  void reply_error(int number) { finish().error(number); }

  template <typename Value>
  void reply_status(const client::FileResult<Value>& outcome) {
    reply_error(outcome ? 0 : outcome.error().number);
  }

  /// With `is_gone`, the server no longer has the file, and the reply has its last attributes with
  /// no links.
  void reply_attributes(const client::FileResult<void>& outcome, bool is_gone);

  /// Replies to a SETATTR. `new_size` is the size that the request asked for.
  void reply_changed_attributes(const client::FileResult<void>& outcome,
                                std::optional<std::uint64_t> new_size);

  /// Makes the kernel ask for the inode's attributes before it next uses them. It never blocks.
  void expire_attributes() const { mount.kernel.expire_attributes(inode->nodeid); }

  /// Replies with a dentry in this directory, and counts the inode's new lookup.
  void reply_entry(std::string_view name, const client::FileResult<InodePtr>& found);

  /// Fails a LOOKUP in a way that detaches no mount: see MountPointDentries.
  void reply_failed_lookup(std::string_view name, int error);

  /// The error that an earlier LOOKUP of this inode deferred for this thread, or 0.
  int take_deferred_error() {
    return mount.mount_point_dentries.take_error(inode->nodeid, requester(), mount.scheduler.now());
  }

  /// Whether the kernel must not cache the file's dentry. Without `default_permissions`, the LOOKUP
  /// is our only chance to check access to such a file.
  bool is_guarded_at_lookup(const Inode& named) const;

  /// Builds the reply for a dentry in this directory, with its timeouts.
  EntryReply entry(std::string_view name, const Inode& named) const;

  /// Replies with a negative dentry, which the kernel may cache for as long as is safe.
  void reply_missing(std::string_view name);

  MountState& mount;
  FuseInodePtr fuse_inode;
  InodePtr inode;

 private:
  client::Caller caller_on(std::initializer_list<const Inode*> inodes) const;

  fuse_in_header header_;
  bool sets_group_;  ///< Or the set-group-ID bit. Either depends on the caller's groups.
  std::optional<Responder> responder_;
  std::shared_ptr<client::Receipt> receipt_;
  Watchdog::Entry entry_;
};

/// Starts `operation` as a coroutine for a request about that inode.
template <typename... Parameters, typename... Arguments>
void start_on(client::NodeId nodeid, Incoming& incoming,
              Async<void> (*operation)(FuseRequest, Parameters...), Arguments&&... arguments) {
  MountState& mount = incoming.mount;
  mount.shrinker.keep_to_limit();
  if (FuseInodePtr fuse_inode = mount.fuse_inodes.use(nodeid)) {
    mount.operations.spawn(operation(FuseRequest(incoming, std::move(fuse_inode)),
                                     std::forward<Arguments>(arguments)...));
  } else {
    incoming.responder.error(ESTALE);
  }
}

/// The same for the inode that the request's header names.
template <typename... Parameters, typename... Arguments>
void start(Incoming& incoming, Async<void> (*operation)(FuseRequest, Parameters...),
           Arguments&&... arguments) {
  start_on(incoming.nodeid(), incoming, operation, std::forward<Arguments>(arguments)...);
}

}  // namespace rpcrdma::mount
