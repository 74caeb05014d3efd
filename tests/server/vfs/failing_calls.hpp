#pragma once

namespace rpcrdma::test {

/// How many of this thread's next calls to open_by_handle_at fail with ENOMEM. A FailingCall fails
/// only one call, which is too few to test a retry.
inline thread_local int open_by_handle_enomem_count = 0;

}  // namespace rpcrdma::test
