#include "client/fuse/memory_reserve.hpp"

#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <new>
#include <thread>

namespace rpcrdma::mount {
namespace {

constinit std::atomic<void*> reserve = nullptr;

bool spend_reserve() noexcept {
  void* const pages = reserve.exchange(nullptr);
  return pages != nullptr && ::munmap(pages, MemoryReserve::kSize) == 0;
}

/// operator new tries again whenever this returns.
void on_failed_allocation() {
  if (!spend_reserve()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

MemoryReserve::MemoryReserve() {
  (void)renew();
  std::set_new_handler(on_failed_allocation);
}

MemoryReserve::~MemoryReserve() {
  std::set_new_handler(nullptr);
  (void)spend_reserve();
}

bool MemoryReserve::is_spent() noexcept { return reserve == nullptr; }

/// The pages are never touched, so they count only against the limits that make allocations fail.
bool MemoryReserve::renew() noexcept {
  if (!is_spent()) {
    return true;
  }
  void* const pages =
      ::mmap(nullptr, 2 * kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    return false;
  }
  ::munmap(static_cast<std::byte*>(pages) + kSize, kSize);
  reserve = pages;
  return true;
}

}  // namespace rpcrdma::mount
