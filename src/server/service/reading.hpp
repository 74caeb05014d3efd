#pragma once

#include <cstdint>
#include <optional>

#include "server/service/dispatch.hpp"

// Reading a file into memory that goes to the wire, for every version.
namespace rpcrdma::server {

struct FileRead {
  ProcedureContext call;
  storage::HandleView file;
  std::uint64_t offset = 0;
  std::uint32_t count = 0;
};

struct DataRead {
  Buffer data;
  bool at_end = false;
  storage::FileStat attributes;
};

storage::ErrnoOr<DataRead> read_data(const FileRead& wanted);

/// Serves READ on the event loop when the data is in the page cache. A small read costs less than
/// handing it to a worker would. A large read on the loop saves a lone reader two wake-ups, but
/// many large reads are better copied in parallel. So they get at most half of each loop's time,
/// and the workers take the rest.
std::optional<DataRead> read_data_nowait(const FileRead& wanted);

}  // namespace rpcrdma::server
