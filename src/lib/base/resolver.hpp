#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/fault.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma {

/// Turns host names into addresses without blocking the loop.
class Resolver {
 public:
  using LookupResult = Result<std::vector<Address>, Fault>;  ///< Never an empty list.

  virtual ~Resolver() = default;

  /// `on_done` runs later, on the loop. A lookup may never end, so the caller keeps a deadline.
  virtual void resolve(const std::string& host, std::uint16_t port, AddressFamily family,
                       Function<void(LookupResult)> on_done) = 0;
};

/// getaddrinfo on threads of its own. Once it is destroyed, no further answer is posted.
std::unique_ptr<Resolver> make_system_resolver(Scheduler& scheduler);

}  // namespace rpcrdma
