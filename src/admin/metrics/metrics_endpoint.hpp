#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "admin/control/controls.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/event_loop.hpp"

namespace rpcrdma::control {

/// Answers `GET /metrics` over HTTP for as long as it lives, to anyone who can reach its address.
/// Make and destroy it on the loop's thread.
class MetricsEndpoint {
 public:
  virtual ~MetricsEndpoint() = default;

  /// With the real port, if 0 was asked for.
  virtual Address address() const = 0;
};

/// `192.0.2.1:9520` or `[::1]:9520`.
Result<Address> parse_metrics_address(std::string_view text);

/// However many ask, `render` runs at most four times a second.
Result<std::unique_ptr<MetricsEndpoint>> open_metrics(EventLoop& loop, const Address& address,
                                                      Function<std::string()> render);

/// Serves the daemon's own metrics from the same `controls` as its status.
Result<std::unique_ptr<MetricsEndpoint>> open_daemon_metrics(EventLoop& loop,
                                                             const Address& address,
                                                             DaemonControls controls);

}  // namespace rpcrdma::control
