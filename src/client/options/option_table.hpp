#pragma once

// The meaning of each mount option on its own. options.cpp resolves how they combine.

#include <cstdint>
#include <optional>
#include <string_view>

#include "client/options/option_types.hpp"

namespace rpcrdma::mount {

/// Options while they are being parsed, with the values whose effect depends on other options.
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

/// The draft may keep a view of `option`. If `sloppy`, an unknown option is skipped.
Result<void> apply_option(OptionsDraft& draft, std::string_view option, bool sloppy);

}  // namespace rpcrdma::mount
