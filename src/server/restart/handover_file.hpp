#pragma once

// The file `handover` of the state directory, version 1: the line `rpcrdma-handover 1 BOOT`, then
// the seconds since that boot, the serial number and the count of descriptors in 8 bytes each, the
// state, and a digest of all that.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "rpcrdma/result.hpp"
#include "server/restart/boot_stamp.hpp"

namespace rpcrdma::storage {

/// The contents of the handover file.
struct Handover {
  std::uint64_t serial = 0;  ///< Tells its descriptors from those of another handover.
  std::uint64_t descriptors = 0;
  std::vector<std::byte> state;

  bool operator==(const Handover&) const = default;
};

/// Counts the time that the machine spends suspended too.
std::chrono::seconds time_since_boot();

/// The caller must hold the directory's lock.
class HandoverFile {
 public:
  static constexpr std::size_t kMaxSize = std::size_t{256} << 20;
  static constexpr std::uint64_t kMaxDescriptors = 1U << 20;

  /// After this long, the clients may have moved to another server, and nobody would release their
  /// restored locks.
  static constexpr std::chrono::seconds kMaxAge{120};

  explicit HandoverFile(const std::filesystem::path& directory, std::string boot = this_boot());

  /// An error's message completes a sentence that begins with path().
  Result<void> put(const Handover& handover, std::chrono::seconds now = time_since_boot()) const;

  /// Removes the file, whatever it holds: once a server has served, that is out of date. The error
  /// is ENOENT if there is none, and ESTALE if it is too old.
  Result<Handover> take(std::chrono::seconds now = time_since_boot()) const;

  const std::filesystem::path& path() const noexcept { return path_; }

 private:
  std::filesystem::path path_;
  BootStamp stamp_;
};

}  // namespace rpcrdma::storage
