#pragma once

// This directory speaks the protocol of /dev/fuse (fuse(4) and <linux/fuse.h>), and attaches and
// detaches the mount. It knows nothing of NFS or of what a request means. It calls only the
// operating system, and keeps no state but the device's descriptor.

#include <linux/fuse.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace rpcrdma::mount {

/// The protocol that we speak, and the oldest that we accept: that of Linux 4.20.
inline constexpr std::uint32_t kFuseMinorVersion = 38;
inline constexpr std::uint32_t kOldestFuseMinorVersion = 28;

// What follows is newer than the kernel headers of some distributions that we build on.

inline constexpr std::uint32_t kOpcodeSyncfs = 50;
inline constexpr std::int32_t kNotifyPrune = 9;
inline constexpr std::uint32_t kOpenNoFlush = 1U << 5;
inline constexpr std::uint32_t kOpenParallelDirectWrites = 1U << 6;

inline constexpr std::uint64_t kInitHandleKillprivV2 = std::uint64_t{1} << 28;
inline constexpr std::uint64_t kInitExt = std::uint64_t{1} << 30;
inline constexpr std::uint64_t kInitHasSyncfs = std::uint64_t{1} << 44;

/// fuse_init_in, with the upper half of the flags.
struct InitIn {
  std::uint32_t major_version = 0;
  std::uint32_t minor_version = 0;
  std::uint32_t max_readahead = 0;
  std::uint32_t flags = 0;
  std::uint32_t flags2 = 0;  ///< Only with kInitExt.
};

/// fuse_init_out, likewise.
struct InitOut {
  std::uint32_t major_version = 0;
  std::uint32_t minor_version = 0;
  std::uint32_t max_readahead = 0;
  std::uint32_t flags = 0;
  std::uint16_t max_background = 0;
  std::uint16_t congestion_threshold = 0;
  std::uint32_t max_write = 0;
  std::uint32_t time_gran = 0;
  std::uint16_t max_pages = 0;
  std::uint16_t map_alignment = 0;
  std::uint32_t flags2 = 0;
  std::array<std::uint32_t, 7> unused{};
};
static_assert(sizeof(InitOut) == sizeof(fuse_init_out));

/// fuse_notify_prune_out.
struct PruneOut {
  std::uint32_t count = 0;
  std::uint32_t padding = 0;
  std::uint64_t spare = 0;
};

using ByteView = std::span<const std::byte>;

template <typename Struct>
ByteView view_of(const Struct& value) noexcept {
  return std::as_bytes(std::span(&value, 1));
}

/// Members that lie past the end of the bytes are zero.
template <typename Struct>
Struct load_struct(ByteView bytes) noexcept {
  Struct value{};
  std::copy_n(bytes.data(), std::min(bytes.size(), sizeof value),
              reinterpret_cast<std::byte*>(&value));
  return value;
}

}  // namespace rpcrdma::mount
