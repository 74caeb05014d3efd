#pragma once

// What each word of `-o` means by itself.

#include <cstdint>
#include <optional>
#include <string_view>

#include "client/options/option_types.hpp"

namespace rpcrdma::mount {

/// Options, and the words whose effect depends on others.
struct OptionsDraft : Options {
  bool soft = false;
  std::uint32_t retries = 2;
  bool attribute_cache = true;
  bool mount_over_udp = false;
  std::uint32_t connections = 1;
  std::optional<bool> lock;
  std::optional<std::string_view> local_lock;
  std::optional<int> major_version;
  std::optional<client::NfsVersion> minor_version;
  bool names_mount_service = false;
};

/// The draft may keep a view of `word`. If `sloppy`, an unknown word is skipped.
Result<void> apply_option(OptionsDraft& draft, std::string_view word, bool sloppy);

}  // namespace rpcrdma::mount
