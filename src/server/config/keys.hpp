#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "server/config/settings.hpp"

namespace rpcrdma::rpcrdmad {

/// A setting, which is both `--NAME VALUE` on the command line and `NAME = VALUE` in the config
/// file.
struct Key {
  enum class Kind : std::uint8_t {
    single,
    repeated,
    path,    ///< In the config file, a relative one starts from that file's directory.
    toggle,  ///< On the command line, it needs no value.
  };

  std::string_view name;
  Kind kind;
  std::string_view value_name;
  std::string_view help;
  /// Parses `value`, which is never empty, into `settings`. The caller adds the key and its
  /// location to any error.
  Result<void> (*set)(Settings& settings, const std::string& value);
};

std::span<const Key> all_keys();

}  // namespace rpcrdma::rpcrdmad
