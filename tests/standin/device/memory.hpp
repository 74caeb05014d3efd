#pragma once

// Regions, windows and their keys.

#include "standin/device/context.hpp"

namespace rpcrdma::standin {

constexpr std::uint32_t kMaxMessage = 1U << 30U;

ibv_mw* allocate_window(ibv_pd* pd, ibv_mw_type type);
int deallocate_window(ibv_mw* window);

inline KeyRecord& record_of_key(Fabric& fabric, std::uint32_t key) {
  return fabric->keys[key >> 8U];
}

/// Where that range lies in its owner's memory, or 0 if the key does not give such access to it.
inline std::uintptr_t translate(const KeyRecord& record, const ibv_sge& range, Serial domain,
                                unsigned access) {
  if (range.lkey == 0 || record.key != range.lkey || record.domain != domain ||
      (record.access & access) != access) {
    return 0;
  }
  const std::uint64_t offset = range.addr - record.iova;
  return offset <= record.length && range.length <= record.length - offset ? record.address + offset
                                                                           : 0;
}

/// The same for an lkey, which a window does not have.
inline std::byte* local_memory(Fabric& fabric, const ibv_sge& range, Serial domain,
                               unsigned access) {
  const KeyRecord& record = record_of_key(fabric, range.lkey);
  const std::uintptr_t address = translate(record, range, domain, access);
  return address == 0 || record.is_window ? nullptr : reinterpret_cast<std::byte*>(address);
}

struct Binding {
  Index window;
  std::uint32_t rkey;
  ibv_sge range;  ///< With the region's lkey.
  unsigned access;
};

bool bind_window(Process& process, const QpRecord& qp, const Binding& binding);
/// For the peer of `qp`, whose own copies are the only ones that can be using the window.
bool invalidate_remotely(Fabric& fabric, const QpRecord& qp, std::uint32_t rkey);
bool invalidate_locally(Process& process, const QpRecord& qp, std::uint32_t rkey);

/// Returns once the peer can no longer be touching this queue pair; or, given a key, the memory
/// behind that key. The caller has already made the peer's next check fail.
void evict_visitor(Fabric& fabric, QpRecord& qp, std::uint32_t key = 0);

}  // namespace rpcrdma::standin
