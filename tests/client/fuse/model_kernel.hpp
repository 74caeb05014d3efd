#pragma once

#include <optional>

#include "client/fuse/kernel/kernel.hpp"
#include "model_inode.hpp"

namespace rpcrdma::mount {

/// Above any id that Linux gives out, so the mount finds no model thread in /proc.
inline constexpr pid_t kFirstThread = 5'000'000;

/// An open file, which only its opener uses.
struct ModelFile {
  ModelInode* inode = nullptr;
  pid_t thread = 0;
  std::uint64_t handle = 0;
  int flags = 0;
  bool flushes = true;
};

/// The kernel's side of a mount with one directory: the system calls of its processes, and what
/// the mount's own threads have it do. It never evicts an inode.
class ModelKernel final : public Kernel {
 public:
  explicit ModelKernel(FakeFuseDevice& device) : device_(device) {}

  /// Gives the flags that the mount has chosen.
  AsyncResult<std::uint64_t> shake_hands(std::uint64_t offered);

  // System calls.

  AsyncResult<ModelFile> open(pid_t thread, std::string name, int flags);
  AsyncResult<void> close(ModelFile file);
  AsyncResult<std::uint64_t> stat_size(pid_t thread, std::string name, bool forced = false);
  AsyncResult<std::uint64_t> fstat_size(ModelFile file);

  /// It heeds O_DIRECT.
  AsyncResult<std::string> read(ModelFile file, std::uint64_t offset, std::size_t size);

  /// Like a page fault, it goes by the kernel's size and never asks for another.
  AsyncResult<std::string> splice(ModelFile file, std::uint64_t offset, std::size_t size);

  /// It heeds O_APPEND and O_DIRECT.
  AsyncResult<void> write(ModelFile file, std::uint64_t offset, std::string data);

  /// Through a shared mapping. EFAULT stands for SIGBUS.
  AsyncResult<void> store(ModelFile file, std::uint64_t offset, std::string data);
  AsyncResult<void> ftruncate(ModelFile file, std::uint64_t size);

  /// On the whole file: F_RDLCK, F_WRLCK or F_UNLCK.
  AsyncResult<void> lock(ModelFile file, std::uint32_t type);
  AsyncResult<void> syncfs(pid_t thread);

  // Kernel.

  void expire_attributes(NodeId id) override;
  Async<void> drop_pages(NodeId id, nfs::ByteRange range) override;
  Async<void> raise_size(NodeId id, std::uint64_t size) override;
  Async<bool> drop_all_pages(NodeId id, pid_t user) override;
  Async<void> lock_inode(NodeId id, pid_t user) override;
  Async<std::optional<std::uint64_t>> read_size(NodeId id, pid_t user) override;
  Async<bool> write_back(NodeId id, pid_t user) override;
  Async<void> read_pages(NodeId /*id*/, pid_t /*user*/, nfs::ByteRange /*range*/) override {
    co_return;
  }
  Async<bool> start_write_back(NodeId /*id*/, pid_t /*user*/) override { co_return false; }
  Async<void> await_requests() override { return device_.await_delivery(); }
  Async<std::vector<std::byte>> read_written(WrittenRange written) override;
  bool clears_last_page() const override { return has_iomap; }
  bool is_own_thread(pid_t thread) const override { return thread == kOwnThread; }
  std::string_view alias_directory() const override { return ".alias"; }
  SystemCall system_call_of(pid_t thread) override;
  Async<NameUse> use_of_name(pid_t thread, std::string_view /*name*/) override {
    const bool creates = system_call_of(thread) == SystemCall::needs_server;
    co_return creates ? NameUse::created : NameUse::unknown;
  }

  // The script.
  bool read_only = false;
  bool alias_is_reachable = true;
  bool shows_system_calls = true;
  bool checks_permission = false;  ///< As with `default_permissions`.
  bool has_iomap = false;          ///< As from Linux 6.17.
  Duration pause_before_open{};    ///< After the path is walked, as on a busy machine.

 private:
  static constexpr pid_t kOwnThread = kFirstThread + 99;

  struct Entry {
    ModelInode* inode = nullptr;  ///< Null if the name is missing.
    TimePoint expires;
  };

  ModelInode* find(NodeId id);
  AsyncResult<Entry> look_up(pid_t thread, NodeId directory, std::string name);
  AsyncResult<ModelInode*> walk(pid_t thread, std::string name, bool revalidate);
  Async<ModelInode*> walk_alias(NodeId id);
  Async<bool> open_alias(NodeId id, int flags);
  AsyncResult<ModelFile> open_inode(pid_t thread, ModelInode& inode, int flags);
  AsyncResult<std::uint64_t> ask_size(pid_t thread, ModelInode& inode, std::uint64_t handle);
  AsyncResult<void> set_attributes(pid_t thread, ModelInode& inode, fuse_setattr_in request);
  AsyncResult<void> set_size(ModelFile file, std::uint64_t size);
  AsyncResult<std::string> read_direct(ModelFile file, std::uint64_t offset, std::size_t size);
  AsyncResult<void> send_write(ModelFile file, std::uint64_t offset, std::string data);
  AsyncResult<void> write_buffered(ModelFile file, std::uint64_t offset, std::string data);
  AsyncResult<void> write_direct(ModelFile file, std::uint64_t offset, std::string data);

  FakeFuseDevice& device_;
  std::map<NodeId, ModelInode> inodes_;
  std::map<std::string, Entry> entries_;
  std::map<pid_t, SystemCall> calls_;
  std::map<pid_t, std::pair<std::uint64_t, std::string>> writes_;  ///< With their offsets.
  NodeId alias_directory_ = 0;
};

}  // namespace rpcrdma::mount
