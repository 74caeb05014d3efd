#pragma once

#include <cstddef>
#include <cstdint>

#include "client/core/types.hpp"
#include "rpcrdma/buffer.hpp"

namespace rpcrdma::client {

/// The write verifier (RFC 1813 §3.3.7). It changes whenever the server may have lost data that was
/// not committed, as in a restart.
using WriteVerifier = std::uint64_t;

/// UNSTABLE and FILE_SYNC.
enum class Stability : std::uint8_t { unstable, stable };

struct DataRead {
  Buffer data;  ///< No more than was asked for, and empty only at the end of the file.
  bool end_of_file = false;
  MaybeAttributes attributes;
};

struct DataWritten {
  std::size_t size = 0;  ///< At least one byte, and no more than was sent.
  Stability stability = Stability::unstable;
  WriteVerifier write_verifier = 0;
  MaybeAttributes attributes;
  bool attributes_were_set = false;  ///< See DataOps::write_and_set().
};

struct Committed {
  WriteVerifier write_verifier = 0;
  MaybeAttributes attributes;
};

/// READ, WRITE and COMMIT.
class DataOps {
 public:
  virtual ~DataOps() = default;

  /// A read or a write may be short. Sizes must be within ServerInfo::limits(), and not zero.
  virtual AsyncResult<DataRead> read(const Caller& caller, const FileHandle& file,
                                     std::uint64_t offset, std::size_t size) = 0;
  virtual AsyncResult<DataWritten> write(const Caller& caller, const FileHandle& file,
                                         std::uint64_t offset, const Buffer& data,
                                         Stability stability, Fence fence) = 0;
  virtual AsyncResult<Committed> commit(const Caller& caller, const FileHandle& file) = 0;

  /// A stable write, and then in the same call a SETATTR that leaves the size alone, if the
  /// protocol can do that. Only the write's failure is an error.
  virtual AsyncResult<DataWritten> write_and_set(const Caller& caller, const FileHandle& file,
                                                 std::uint64_t offset, const Buffer& data,
                                                 const AttributeChanges& /*changes*/, Fence fence) {
    return write(caller, file, offset, data, Stability::stable, std::move(fence));
  }
};

}  // namespace rpcrdma::client
