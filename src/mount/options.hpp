#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "client/connect.hpp"
#include "client/context.hpp"

namespace rpcrdma::mount {

/// The flags that any file system has, with mount(8)'s defaults except for `nodev`.
struct GenericFlags {
  bool read_only = false;
  bool suid = true;
  bool devices = false;
  bool exec = true;
  bool synchronous = false;
  bool access_times = true;
};

struct Options {
  client::ConnectSettings connect;
  client::CacheSettings cache;
  GenericFlags flags;
  std::string log_file;
  bool foreground = false;
};

/// `HOST:/EXPORT`, and the comma-separated words of `-o`, of which the later wins. If `sloppy`, or
/// with that word, unknown ones are skipped.
Result<Options> parse_options(std::string_view source, std::string_view words, bool sloppy);

}  // namespace rpcrdma::mount
