#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rpcrdma/scheduler.hpp"
#include "rpcrdma/url.hpp"
#include "support/printable.hpp"

namespace rpcrdma::ctl {

enum class Exit : std::uint8_t { ok = 0, trouble = 1, usage = 2 };

struct StatusOptions {
  std::optional<std::string> mount_point;
  std::optional<std::string> control;
  bool json = false;
};

struct ExportsOptions {
  bool reload = false;
  std::vector<std::string> explain;  ///< A client and a path, or nothing.
  std::optional<std::string> control;
  bool json = false;
};

struct PingOptions {
  Url url;
  std::uint64_t count = 4;
  Duration interval = std::chrono::seconds(1);
  bool json = false;
};

Exit status(const StatusOptions& options);
Exit reconnect(const std::string& mount_point);
Exit exports(const ExportsOptions& options);
Exit ping(const PingOptions& options);

/// Says what went wrong, in one line on standard error.
inline Exit fail(std::string_view message, Exit exit = Exit::trouble) {
  (void)std::fflush(stdout);
  (void)std::fprintf(stderr, "rpcrdmactl: %s\n", printable(message).c_str());
  return exit;
}

}  // namespace rpcrdma::ctl
