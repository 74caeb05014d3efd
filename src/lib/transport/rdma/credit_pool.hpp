#pragma once

#include <cstdint>

namespace rpcrdma::transport {

/// The credits of one direction that our own posted Receives can back (RFC 8166 §3.3.1). They bound
/// the responder's credit grant, and the credits that the requester uses.
class CreditPool {
 public:
  virtual ~CreditPool() = default;
  virtual std::uint32_t available() const = 0;
  virtual std::uint32_t maximum() const = 0;

  /// Demand has reached what is available. Posts more Receives, if memory allows.
  virtual void grow() = 0;
};

}  // namespace rpcrdma::transport
