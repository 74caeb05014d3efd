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
/// Each method returns nullopt on a temporary failure, which is never the same as an empty answer.
class NameService {
 public:
  virtual ~NameService() = default;

  virtual std::optional<std::vector<Address>> addresses_of(const std::string& host) = 0;

  /// The reverse lookup of the address. The owner of the address controls it, so it proves nothing.
  virtual std::optional<std::string> claimed_name_of(const Address& address) = 0;

  /// The system cannot tell a netgroup that does not exist from one whose server is down.
  virtual std::optional<bool> in_netgroup(const std::string& netgroup, const std::string& host) = 0;

  virtual std::optional<std::vector<std::uint32_t>> groups_of(std::uint32_t uid) = 0;
};

/// The C library's name service, as /etc/nsswitch.conf configures it.
std::shared_ptr<NameService> system_name_service();

}  // namespace rpcrdma::storage
