#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "support/unique_fd.hpp"

namespace rpcrdma::storage {

/// Tells the next server which files may have been delegated when this one ended, so that after a
/// crash only changes to those wait for reclaims. Thread-safe, and a change may block.
///
/// The state directory's file `leases` is a BootStamp and then a byte for each inode number modulo
/// kMarks. It is never flushed, so after a reboot every file counts as marked.
class LeaseMarks {
 public:
  static constexpr std::size_t kMarks = std::size_t{1} << 20;

  explicit LeaseMarks(const std::filesystem::path& state_directory);

  /// By the previous server. It never blocks.
  bool was_marked(std::uint64_t ino) const { return earlier_.empty() || earlier_[ino % kMarks]; }

  /// Returns false if the mark cannot be written. Unless it `keeps_earlier`, it clears the previous
  /// server's marks in the file. It may resume the daemon's identity.
  bool add(std::uint64_t ino, bool keeps_earlier);
  void remove(std::uint64_t ino);

 private:
  bool write_mark(std::size_t index, char value) const;
  bool write_all();

  const std::filesystem::path path_;
  const std::string stamp_;
  std::vector<bool> earlier_;  ///< Empty if they are not known.

  std::mutex mutex_;
  UniqueFd file_;
  bool is_tidy_ = false;
  std::vector<std::uint8_t> counts_;  ///< One that has reached its maximum stays there.
};

}  // namespace rpcrdma::storage
