#pragma once

#include <memory>
#include <mutex>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/verbs/commands.hpp"
#include "lib/fabric/verbs/device.hpp"

namespace rpcrdma::fabric::verbs {

class VerbsDomain final : public ProtectionDomain,
                          public std::enable_shared_from_this<VerbsDomain> {
 public:
  VerbsDomain(std::shared_ptr<Device> device, std::shared_ptr<Commands> commands,
              bool relaxed_ordering)
      : device_(std::move(device)),
        commands_(std::move(commands)),
        relaxed_ordering_(relaxed_ordering) {}

  Result<std::unique_ptr<MemoryRegion>, Fault> register_memory(std::span<std::byte> memory,
                                                               AccessFlags access) override;
  bool is_slow() const override { return true; }
  void run_command(Purpose purpose, Task work, Task on_done) override;
  void release_later(std::shared_ptr<void> object) override;
  std::shared_ptr<SharedReceiveQueue> create_shared_queue(std::uint32_t depth) override;

  Device& device() const { return *device_; }
  const std::shared_ptr<Device>& shared_device() const { return device_; }
  Commands& commands() const { return *commands_; }

  /// The PD is allocated at its first use, which is in a command. Any thread may call this.
  Result<ibv_pd*, Fault> handle();

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<Commands> commands_;
  bool relaxed_ordering_;
  std::mutex mutex_;
  OwnedPd handle_;  ///< Guarded by the mutex.
};

class VerbsRegion final : public MemoryRegion {
 public:
  VerbsRegion(std::shared_ptr<VerbsDomain> domain, OwnedMr handle)
      : domain_(std::move(domain)), handle_(std::move(handle)) {}

  std::uint32_t lkey() const override { return handle_->lkey; }
  std::uint32_t rkey() const override { return handle_->rkey; }
  ibv_mr* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<VerbsDomain> domain_;
  OwnedMr handle_;
};

/// The remote access flags, which memory windows and MRs share.
unsigned remote_flags(AccessFlags access);

}  // namespace rpcrdma::fabric::verbs
