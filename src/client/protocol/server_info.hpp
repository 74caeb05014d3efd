#pragma once

#include <cstddef>
#include <cstdint>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::client {

struct Limits {
  std::size_t read_size = 0;
  std::size_t write_size = 0;
  std::uint64_t file_size = 0;
};

/// The optional operations that a protocol offers. They are fixed once the export is mounted. A
/// call may still fail with EOPNOTSUPP, since one server can hold several file systems.
struct Features {
  bool checked_open = false;
  bool umask = false;  ///< See NewFile::umask.
  bool locks = false;
  bool seek = false;
  bool space_changes = false;
  bool copy = false;
  bool xattrs = false;
};

/// What a mount knows of its server without making a call.
class ServerInfo {
 public:
  virtual ~ServerInfo() = default;

  virtual Limits limits() const = 0;
  virtual Features features() const { return {}; }

  /// When the server last replied with anything but JUKEBOX, DELAY or GRACE.
  virtual TimePoint last_heard() const = 0;

  /// Whether the server has been asking for a long time that some call be sent again later.
  virtual bool is_server_busy() const { return false; }
};

}  // namespace rpcrdma::client
