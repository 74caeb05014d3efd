#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "client/fuse/device/fuse_device.hpp"
#include "client/fuse/kernel/blocking_jobs.hpp"
#include "client/fuse/kernel/kernel.hpp"
#include "client/fuse/kernel/system_call.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// The real Kernel, implemented with FUSE notifications and with system calls on our own mount.
class FuseKernel final : public Kernel {
 public:
  /// `read_requests` must read and start the requests that the kernel has queued.
  FuseKernel(EventLoop& loop, FuseChannel& channel, Task read_requests);

  /// False if the threads cannot be started. They hold `device` open until stop_threads().
  bool start_threads(int device) {
    return notifications_.start(device) && page_jobs_.start() && inode_jobs_.start();
  }
  void stop_threads() { notifications_.stop(); }

  /// For a successor: the kernel has the predecessor's alias directory cached.
  void set_alias_directory(std::string name) { alias_directory_ = std::move(name); }

  /// Operations do nothing before attach() or after detach(). After detach(), go on serving
  /// requests until busy() is false. `file_system` is the mount's device number, and
  /// `minor_version` is that of the kernel's FUSE protocol.
  void attach(std::string mount_point, dev_t file_system, unsigned minor_version);
  void detach() noexcept { attached_ = false; }
  bool busy() const noexcept {
    return notifications_.busy() || page_jobs_.busy() || inode_jobs_.busy();
  }

  void expire_attributes(client::NodeId nodeid) override;
  client::Async<void> drop_pages(client::NodeId nodeid, nfs::ByteRange range) override;
  client::Async<void> raise_size(client::NodeId nodeid, std::uint64_t size) override;
  client::Async<bool> drop_all_pages(client::NodeId nodeid, pid_t user) override;
  client::Async<bool> start_write_back(client::NodeId nodeid, pid_t user) override;
  client::Async<void> lock_inode(client::NodeId nodeid, pid_t user) override;
  client::Async<std::optional<std::uint64_t>> read_size(client::NodeId nodeid, pid_t user) override;
  client::Async<bool> write_back(client::NodeId nodeid, pid_t user) override;
  client::Async<void> read_pages(client::NodeId nodeid, pid_t user, nfs::ByteRange range) override;
  client::Async<void> await_requests() override;
  client::Async<std::vector<std::byte>> read_written(WrittenRange written) override;

  bool clears_last_page() const override { return clears_last_page_; }
  bool is_own_thread(pid_t thread) const override {
    return page_jobs_.has_thread(thread) || inode_jobs_.has_thread(thread);
  }
  std::string_view alias_directory() const override { return alias_directory_; }
  SystemCall system_call_of(pid_t thread) override { return kind_of(system_calls_.read(thread)); }
  client::Async<NameUse> use_of_name(pid_t thread, std::string_view name) override;

  bool opens_to_truncate(pid_t thread) override {
    return is_truncating_open(system_calls_.read(thread));
  }

  bool may_be_appending(pid_t thread) override {
    return may_append(thread, system_calls_.read(thread));
  }

 private:
  client::Async<void> run(BlockingJobs& jobs, const Task& job) const;
  client::Async<void> run_with_alias_directory(pid_t user, const Function<void(int)>& job);
  client::Async<void> cache_alias_directory(pid_t user);

  // Any thread may call these.
  void invalidate(client::NodeId nodeid, std::int64_t offset, std::int64_t length) const;
  UniqueFd open_if_ours(const std::string& path, mode_t type) const;
  std::vector<std::string> mount_points_of(pid_t user) const;
  UniqueFd open_any_directory(pid_t user) const;
  UniqueFd open_cached_alias_directory(const UniqueFd& parent) const;
  UniqueFd open_alias(client::NodeId nodeid, pid_t user, int flags) const;

  std::string alias_directory_;
  Scheduler& scheduler_;
  FuseChannel& channel_;
  const Task read_requests_;
  std::string mount_point_;
  dev_t file_system_ = 0;
  bool attached_ = false;
  bool can_skip_flush_ = false;
  bool clears_last_page_ = false;
  bool caching_alias_directory_ = false;
  SystemCallReader system_calls_;

  // Separate pools, because a job that holds an inode's lock waits for another that drops its
  // pages.
  BlockingJobs notifications_;
  BlockingJobs page_jobs_;
  BlockingJobs inode_jobs_;
  client::TaskGroup tasks_;
};

}  // namespace rpcrdma::mount
