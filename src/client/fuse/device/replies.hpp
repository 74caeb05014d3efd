#pragma once

// The bodies of the replies that are more than a plain structure.

#include <chrono>
#include <optional>
#include <string_view>
#include <vector>

#include "client/fuse/device/abi.hpp"

namespace rpcrdma::mount {

/// An inode's attributes, and the timeouts after which the kernel asks again. With a nodeid of zero
/// it is a negative dentry or, in a listing, a name that needs a lookup.
struct EntryReply {
  fuse_entry_out as_entry() const noexcept;
  fuse_attr_out as_attributes() const noexcept;

  std::uint64_t nodeid = 0;
  fuse_attr attr{};
  std::chrono::nanoseconds attr_timeout{};
  std::chrono::nanoseconds entry_timeout{};
};

/// The reply to a READDIRPLUS.
class DirectoryReply {
 public:
  explicit DirectoryReply(std::size_t capacity) : capacity_(capacity) {}

  bool has_room_for(std::string_view name) const noexcept;

  /// There must be room. `cookie` is where the listing goes on after this entry.
  void add(std::string_view name, const EntryReply& entry, std::uint64_t cookie);

  ByteView bytes() const noexcept { return bytes_; }

 private:
  std::size_t capacity_;
  std::vector<std::byte> bytes_;
};

struct InitWishes {
  std::uint64_t flags = 0;  ///< Those that the kernel does not offer are left out.
  std::uint32_t max_write = 0;
  std::uint16_t max_background = 0;
};

/// The reply to INIT. None if the kernel's protocol is too old, or of another major version.
std::optional<InitOut> answer_init(const InitIn& offer, const InitWishes& wishes);

}  // namespace rpcrdma::mount
