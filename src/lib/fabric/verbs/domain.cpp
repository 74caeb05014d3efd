#include "lib/fabric/verbs/domain.hpp"

#include <cerrno>

#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/verbs/shared_queue.hpp"

namespace rpcrdma::fabric::verbs {

unsigned remote_flags(AccessFlags access) {
  return (access.remote_read ? unsigned{IBV_ACCESS_REMOTE_READ} : 0U) |
         (access.remote_write ? unsigned{IBV_ACCESS_REMOTE_WRITE} : 0U);
}

Result<ibv_pd*, Fault> VerbsDomain::handle() {
  const std::scoped_lock lock(mutex_);
  if (!handle_) {
    handle_.reset(::ibv_alloc_pd(device_->context()));
  }
  if (!handle_) {
    return explain_verb(errno, "create a protection domain", device_->name());
  }
  return handle_.get();
}

Result<std::unique_ptr<MemoryRegion>, Fault> VerbsDomain::register_memory(
    std::span<std::byte> memory, AccessFlags access) {
  const Result<ibv_pd*, Fault> domain = handle();
  if (!domain) {
    return domain.error();
  }
  // Relaxed ordering is safe because memory is read only after a completion. A kernel or device
  // that lacks the flag ignores it.
  const unsigned flags = remote_flags(access) |
                         (access.local_write ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0U) |
                         (access.mw_bind ? unsigned{IBV_ACCESS_MW_BIND} : 0U) |
                         (relaxed_ordering_ ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0U);
  const auto try_once = [&] {
    return OwnedMr(::ibv_reg_mr_iova2(*domain, memory.data(), memory.size(),
                                      reinterpret_cast<std::uintptr_t>(memory.data()), flags));
  };
  OwnedMr region = try_once();
  if (!region && errno == ENOMEM) {
    commands_->finish_releases();
    region = try_once();
  }
  if (!region) {
    return explain_registration(errno, memory.size(), device_->name());
  }
  return std::unique_ptr<MemoryRegion>(
      std::make_unique<VerbsRegion>(shared_from_this(), std::move(region)));
}

void VerbsDomain::run_command(Purpose purpose, Task work, Task on_done) {
  commands_->run(
      purpose == Purpose::transfer ? Commands::Lane::transfer : Commands::Lane::connection,
      std::move(work), std::move(on_done));
}

void VerbsDomain::release_later(std::shared_ptr<void> object) {
  const std::shared_ptr<Commands> commands = commands_;  // The object may be this domain.
  commands->release(std::move(object));
}

std::shared_ptr<SharedReceiveQueue> VerbsDomain::create_shared_queue(std::uint32_t depth) {
  return std::make_shared<VerbsSharedQueue>(shared_from_this(), depth);
}

}  // namespace rpcrdma::fabric::verbs
