#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "client/core/context.hpp"
#include "client/fs/export_monitor.hpp"
#include "client/io/write_behind_pool.hpp"
#include "client/protocol/protocol.hpp"

namespace rpcrdma::client {

/// Ends a mount: drains its unwritten data and background work, and then stops the protocol.
class Shutdown {
 public:
  Shutdown(Context& context, Protocol& protocol, WriteBehindPool& write_behind,
           ExportMonitor& export_monitor)
      : context_(context),
        protocol_(protocol),
        write_behind_(write_behind),
        export_monitor_(export_monitor) {}

  /// Data waits for the server without end, unless limit_wait() is called. Returns the bytes that
  /// failed meanwhile or were given up, and logs the latter as `unwritten_data`.
  Async<std::size_t> run();

  /// Makes run(), under way or not, give up once the server stays silent for this long from now on.
  /// The shortest limit holds.
  void limit_wait(Duration limit);

 private:
  struct SilenceLimit {
    Duration length;
    TimePoint since;
  };

  bool has_expired(const SilenceLimit& limit) const;
  void log_unwritten(LogLevel level, const char* event, std::string_view fate) const;

  Context& context_;
  Protocol& protocol_;
  WriteBehindPool& write_behind_;
  ExportMonitor& export_monitor_;
  std::optional<SilenceLimit> limit_;
};

}  // namespace rpcrdma::client
