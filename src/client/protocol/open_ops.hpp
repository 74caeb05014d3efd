#pragma once

#include <optional>
#include <string_view>

#include "client/core/types.hpp"
#include "client/protocol/metadata_ops.hpp"

namespace rpcrdma::client {

struct Opened {
  OpenState state = 0;
  AccessResult granted;  ///< What access() would have said.

  /// The whole file, as the attributes describe it, if it was asked for and no larger than that.
  std::optional<Buffer> contents;
};

struct OpenedByName {
  FileHandle handle;
  Opened opened;
};

/// OPEN and CLOSE. An NFSv3 server keeps no open state, so in that version they make no call.
class OpenOps {
 public:
  virtual ~OpenOps() = default;

  /// Pass the resulting state in the Caller of each read, write and commit, and finally of close().
  virtual AsyncResult<OpenState> open(const Caller& caller, const FileHandle& file,
                                      Rights rights) = 0;
  virtual Async<void> close(const Caller& caller, const FileHandle& file) = 0;

  // The next two need Features::checked_open, and otherwise fail with EOPNOTSUPP. A protocol that
  // has them must also be able to read and seek with no open state.

  /// OPEN and ACCESS in one round trip. The caller checks the rights, and closes the file if they
  /// are not enough.
  virtual AsyncResult<Opened> open_checked(const Caller& caller, const FileHandle& file,
                                           Rights rights);

  /// The same, and a READ of the first `size` bytes too if the protocol can do that.
  virtual AsyncResult<Opened> open_and_read(const Caller& caller, const FileHandle& file,
                                            Rights rights, std::size_t /*size*/) {
    return open_checked(caller, file, rights);
  }

  /// LOOKUP and open_checked() in one call, so that no rename can come between them. The result
  /// always has attributes.
  virtual AsyncResult<OpenedByName> open_by_name(const Caller& caller, const FileHandle& directory,
                                                 std::string_view name, Rights rights);
};

/// Closes an open that the client has decided not to use. The coroutine owns its arguments, so it
/// can be spawned.
Async<void> close_unused_open(OpenOps& open_ops, Caller caller, FileHandle file);

}  // namespace rpcrdma::client
