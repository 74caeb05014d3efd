#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "support/unique_fd.hpp"

namespace rpcrdma::rpcrdmad {

/// As the unit's FileDescriptorStoreMax. systemd compares each with all the others, so many more
/// would lengthen the pause.
inline constexpr std::size_t kMaxStoredDescriptors = 1024;

/// Has systemd keep these open for the next server, so that their locks are never released.
void store_descriptors(std::uint64_t serial, const std::vector<UniqueFd>& descriptors);

/// The descriptors that an earlier server stored, which systemd is told to let go of.
class StoredDescriptors {
 public:
  /// Make only one.
  StoredDescriptors();
  StoredDescriptors(const StoredDescriptors&) = delete;
  StoredDescriptors& operator=(const StoredDescriptors&) = delete;

  /// Those that nobody claimed lose their locks.
  ~StoredDescriptors();

  /// In the order that they were stored in, with a gap for each that did not come back.
  std::vector<UniqueFd> claim(std::uint64_t serial, std::size_t count);

 private:
  std::map<std::string, UniqueFd> by_name_;
};

/// Closing it would not do, while systemd may still have a copy.
void unlock_all(const UniqueFd& descriptor);

}  // namespace rpcrdma::rpcrdmad
