#pragma once

#include <map>
#include <string>

#include "support/unique_fd.hpp"

namespace rpcrdma::server {

/// Keeps descriptors open from one server to the next, however the first ends, as systemd does.
/// Any thread may call it, and it may block.
class DescriptorStore {
 public:
  virtual ~DescriptorStore() = default;

  /// The descriptors that earlier servers stored under names with this prefix. They stay in the
  /// store.
  virtual std::map<std::string, UniqueFd> take_earlier(std::string_view prefix) = 0;

  virtual void store(const std::string& name, int descriptor) = 0;
  virtual void remove(const std::string& name) = 0;
};

}  // namespace rpcrdma::server
