#include "standin/device/memory.hpp"

#include <sys/mman.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace rpcrdma::standin {
namespace {

constexpr std::uintptr_t kPage = 4096;
constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned kKnownAccess = kRemoteAccess | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND |
                                  IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;

std::span<std::byte> pages_of(void* address, std::size_t length) {
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  const std::uintptr_t first = start / kPage * kPage;
  return {reinterpret_cast<std::byte*>(first),
          (start + length + kPage - 1) / kPage * kPage - first};
}

/// Its last_key is the key to use, which is not yet valid.
KeyRecord* claim_key(Domain& domain, bool is_window) {
  Process& process = Context::of(domain.context).process;
  KeyRecord* record = process.fabric->keys.claim(process.index);
  if (record != nullptr) {
    record->last_key =
        process.fabric->keys.index_of(*record) << 8U | ((record->last_key + 1) & 0xffU);
    record->domain = domain.serial;
    record->is_window = is_window;
    record->qp_num = 0;
    record->bound_windows = 0;
    ++domain.users;
  }
  return record;
}

/// Returns the key that was valid, or 0.
std::uint32_t make_invalid(Fabric& fabric, KeyRecord& record) {
  const std::uint32_t key = record.key.exchange(0);
  if (key != 0 && record.is_window) {
    --fabric->keys[record.region].bound_windows;
  }
  return key;
}

void revoke(Process& process, KeyRecord& record) {
  const std::uint32_t key = make_invalid(process.fabric, record);
  if (key != 0 && record.copies != 0) {
    for (QpRecord& qp : process.fabric->qps.all()) {
      if (qp.owner == process.index) {
        evict_visitor(process.fabric, qp, key);
      }
    }
  }
}

void release_key(ibv_pd* pd, std::uint32_t key) {
  Process& process = Context::of(pd->context).process;
  KeyRecord& record = record_of_key(process.fabric, key);
  revoke(process, record);
  record.owner = 0;
  --Domain::of(pd).users;
}

}  // namespace

// A peer that is stopped may be just about to copy. The kernel will read the copy's length from
// shared memory, so setting that to 0 disarms it.
void evict_visitor(Fabric& fabric, QpRecord& qp, std::uint32_t key) {
  constexpr int kPatience = 64;
  for (int turn = 0;; ++turn) {
    const std::uint64_t visitor = qp.visitor;
    if (visitor == 0 || (key != 0 && qp.visited_key != key)) {
      return;
    }
    const auto process = static_cast<Index>(visitor >> 32U);
    if (turn >= kPatience && process != qp.owner) {
      std::atomic_ref(qp.visited_range.iov_len) = 0;
      if (is_at_rest(fabric->processes[process].pid, static_cast<pid_t>(visitor))) {
        return;
      }
    }
    ::sched_yield();
  }
}

bool bind_window(Process& process, const QpRecord& qp, const Binding& binding) {
  KeyRecord& window = process.fabric->keys[binding.window];
  KeyRecord& region = record_of_key(process.fabric, binding.range.lkey);
  const bool writes = (binding.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  const std::byte* memory =
      local_memory(process.fabric, binding.range, qp.domain,
                   IBV_ACCESS_MW_BIND | (writes ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0U));
  if (memory == nullptr || window.owner != process.index || !window.is_window ||
      window.domain != qp.domain || window.key != 0 || binding.rkey >> 8U != binding.window) {
    return false;
  }
  window.access = binding.access & kRemoteAccess;
  window.qp_num = qp.qp_num;
  window.region = process.fabric->keys.index_of(region);
  window.iova = binding.range.addr;
  window.length = binding.range.length;
  window.address = reinterpret_cast<std::uintptr_t>(memory);
  window.last_key = binding.rkey;
  ++region.bound_windows;
  window.key = binding.rkey;
  return true;
}

bool invalidate_remotely(Fabric& fabric, const QpRecord& qp, std::uint32_t rkey) {
  KeyRecord& window = record_of_key(fabric, rkey);
  return rkey != 0 && window.key == rkey && window.is_window && window.qp_num == qp.qp_num &&
         make_invalid(fabric, window) != 0;
}

bool invalidate_locally(Process& process, const QpRecord& qp, std::uint32_t rkey) {
  KeyRecord& window = record_of_key(process.fabric, rkey);
  if (window.owner != process.index || !window.is_window || window.domain != qp.domain ||
      window.last_key != rkey || (window.key != 0 && window.qp_num != qp.qp_num)) {
    return false;
  }
  revoke(process, window);
  return true;
}

ibv_mw* allocate_window(ibv_pd* pd, ibv_mw_type type) {
  if (const int error = Context::of(pd->context).command("alloc_mw", 1); error != 0) {
    return null_with(error);
  }
  if (type != IBV_MW_TYPE_2) {
    return null_with(EOPNOTSUPP);
  }
  const KeyRecord* record = claim_key(Domain::of(pd), true);
  return record != nullptr ? new ibv_mw{pd->context, pd, record->last_key, record->last_key, type}
                           : null_with(ENOMEM);
}

int deallocate_window(ibv_mw* window) {
  if (const int error = Context::of(window->context).release("dealloc_mw", 1); error != 0) {
    return error;
  }
  release_key(window->pd, window->handle);
  delete window;
  return 0;
}

STANDIN_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length,
                                        std::uint64_t iova, unsigned access) {
  const Context& context = Context::of(pd->context);
  if (const int error = context.command("reg_mr", 2 + (length >> 20U)); error != 0) {
    return null_with(error);
  }
  const bool writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
  if (length == 0 || (access & ~kKnownAccess) != 0 ||
      (!writable && (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0)) {
    return null_with(EINVAL);
  }
  const std::span<std::byte> pages = pages_of(addr, length);
  if (!context.process.pin(pages.size())) {
    return null_with(ENOMEM);
  }
  // Pinning makes the pages real. A kernel that lacks this advice answers EINVAL.
  const bool mapped = ::madvise(pages.data(), pages.size(),
                                writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0 ||
                      errno == EINVAL;
  KeyRecord* record = mapped ? claim_key(Domain::of(pd), false) : nullptr;
  if (record == nullptr) {
    context.process.unpin(pages.size());
    return null_with(mapped ? ENOMEM : EFAULT);
  }
  record->access = access;
  record->iova = iova;
  record->length = length;
  record->address = reinterpret_cast<std::uintptr_t>(addr);
  const std::uint32_t key = record->key = record->last_key;
  return new ibv_mr{pd->context, pd, addr, length, key, key, key};
}

STANDIN_EXPORT ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, std::size_t length,
                                       std::uint64_t iova, int access) {
  return ::ibv_reg_mr_iova2(pd, addr, length, iova, static_cast<unsigned>(access));
}

STANDIN_EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return ::ibv_reg_mr_iova(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr), access);
}

STANDIN_EXPORT int ibv_dereg_mr(ibv_mr* mr) {
  const Context& context = Context::of(mr->context);
  if (const int error = context.release("dereg_mr", 2); error != 0) {
    return error;
  }
  if (record_of_key(context.process.fabric, mr->handle).bound_windows != 0) {
    return EBUSY;
  }
  release_key(mr->pd, mr->handle);
  context.process.unpin(pages_of(mr->addr, mr->length).size());
  delete mr;
  return 0;
}

}  // namespace rpcrdma::standin
