#pragma once

#include <cstdint>
#include <optional>

#include "server/service/dispatch.hpp"

// Reading a file into memory that goes to the wire, for every version.
namespace rpcrdma::server {

struct Reading {
  Context call;
  storage::HandleView file;
  std::uint64_t offset = 0;
  std::uint32_t count = 0;
};

struct DataRead {
  Buffer data;
  bool at_end = false;
  storage::Attributes attributes;
};

storage::Outcome<DataRead> read_data(const Reading& reading);

/// Reads on the loop. A small read costs less than handing it to a worker would. A large one saves
/// a lone reader two wake-ups, but many are better copied side by side, so they get at most half of
/// the loop's time and the workers take the rest.
class ReadShortcut {
 public:
  std::optional<DataRead> read(const Reading& reading);

 private:
  TimePoint next_large_read_;
};

}  // namespace rpcrdma::server
