#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rpcrdma/address.hpp"

namespace rpcrdma::storage {

/// DNS, netgroups and user accounts. Thread-safe; any call may block for as long as it likes.
///
/// Each gives nothing if it cannot tell just now. That is never the same as an empty answer.
class NameService {
 public:
  virtual ~NameService() = default;

  virtual std::optional<std::vector<Address>> addresses_of(const std::string& host) = 0;

  /// What the owner of the address says it is called, which proves nothing.
  virtual std::optional<std::string> claimed_name_of(const Address& address) = 0;

  /// The system cannot tell a netgroup that does not exist from one whose server is down.
  virtual std::optional<bool> in_netgroup(const std::string& netgroup, const std::string& host) = 0;

  virtual std::optional<std::vector<std::uint32_t>> groups_of(std::uint32_t uid) = 0;
};

/// The C library's, as /etc/nsswitch.conf directs.
std::shared_ptr<NameService> system_name_service();

}  // namespace rpcrdma::storage
