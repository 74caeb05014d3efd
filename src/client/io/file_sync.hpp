#pragma once

#include "client/inode/open_file.hpp"

namespace rpcrdma::client {

/// Reports a writeback error, once for each open file. Call it before each write whose process can
/// be given an error, which rules out pages that are written back from a mapping.
FileResult<void> check_writeback_error(OpenFile& file);

/// Waits until the server has the file's data, if only in memory, and reports writeback errors.
AsyncResult<void> await_written(Interruption* interruption, OpenFile& file);

/// fsync(2): commits all of the file's data, and reports writeback errors.
AsyncResult<void> fsync_file(Interruption* interruption, OpenFile& file);

/// The closing half of close-to-open consistency: the same as fsync_file(), for close(2). An error
/// is not cleared, since another process may have a copy of the descriptor.
AsyncResult<void> flush_on_close(Interruption* interruption, OpenFile& file);

}  // namespace rpcrdma::client
