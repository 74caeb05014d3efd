#include "server/exports/export_errors.hpp"

#include <fmt/core.h>

#include "support/errors.hpp"

namespace rpcrdma::storage {

void ExportErrors::note(Errno error) {
  switch (error.number) {
    case ENOSPC:
      return add(no_space_, error, LogLevel::error, "export_full", "free some space or inodes");
    case EDQUOT:
      return add(quota_, error, LogLevel::info, "export_full", "repquota shows whose it is");
    case EIO:
    case EUCLEAN:
    case EBADMSG:  // A bad checksum, on ext4 and xfs.
    case ENOTCONN:
    case ESHUTDOWN:
    case EROFS:  // The export is `rw`, or the call would not have come this far.
      return add(io_, error, LogLevel::error, "export_failing",
                 "check its file system, and the kernel's log");
    default:
      return;
  }
}

void ExportErrors::add(Kind& kind, Errno error, LogLevel level, const char* event,
                       std::string_view remedy) {
  ++kind.count;
  const Clock::time_point now = Clock::now();
  Clock::time_point due = kind.next_record;
  if (logger_ != nullptr && now >= due &&
      kind.next_record.compare_exchange_strong(due, now + kBetweenRecords)) {
    logger_->write(
        {level,
         event,
         fmt::format("calls to {} fail: {}; {}", path_, describe_errno(error.number), remedy),
         {{"export", path_}, {"errno", -error.number}}});
  }
}

ErrorCounts ExportErrors::counts() const noexcept {
  return {no_space_.count, quota_.count, io_.count};
}

}  // namespace rpcrdma::storage
