// What a WriteBehind does when the server has lost data, or refuses it.

#include <fmt/core.h>

#include "client/inode/inode.hpp"
#include "client/io/write_behind.hpp"
#include "support/errors.hpp"

namespace rpcrdma::client {

/// Write verifiers have no order, so after any difference the unstable data is sent again (RFC 1813
/// §3.3.7).
void WriteBehind::check_write_verifier(WriteVerifier write_verifier) {
  if (std::exchange(unstable_.write_verifier, write_verifier) != write_verifier &&
      !unstable_.extents.empty()) {
    resend(std::exchange(unstable_.extents, {}));
  }
}

void WriteBehind::resend(const ExtentMap& extents) {
  queued_.underlay(extents);
  send_due_ = true;
  backing_off_ = ++resends_ > kMaxImmediateResends;
  if (resends_ == kMaxImmediateResends) {
    const std::uint64_t file_id = inode_.cache.get().file_id;
    context_.log(
        {.level = LogLevel::warn,
         .event = "verifier_unsteady",
         .message = fmt::format("the server has said {} times in a row that it lost data of "
                                "inode {}, which now goes as stable writes; check that it is "
                                "not restarting, and that only one server answers",
                                resends_, file_id),
         .fields = {{"inode", std::to_string(file_id)}}});
  }
}

void WriteBehind::record_writeback_error(std::size_t size, int number) {
  ++errors_.count;
  errors_.latest = number;
  inode_.save_state();
  inode_.cache.changed();
  inode_.data.invalidate();
  budget_.lost += size;
  if (!std::exchange(failing_, true) && number != ESHUTDOWN) {
    const std::uint64_t file_id = inode_.cache.get().file_id;
    const std::string what = size > 0 ? fmt::format("{} bytes", size) : "new attributes";
    context_.log({.level = LogLevel::error,
                  .event = "write_failed",
                  .message = fmt::format("could not write {} to inode {}: {}", what, file_id,
                                         describe_errno(number)),
                  .fields = {{"errno", -number}, {"inode", std::to_string(file_id)}}});
  }
}

}  // namespace rpcrdma::client
