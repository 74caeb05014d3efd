#include "admin/doctor/verb_notices.hpp"

#include <utility>

namespace rpcrdma::diagnosis {

void VerbNotices::write(LogRecord record) {
  const std::lock_guard lock(mutex_);
  if (record.event == "verb_disabled" && seen_.insert(record.message).second) {
    fresh_.push_back(warning("verb_disabled", std::move(record.message),
                             "mounts work without it; a newer driver or firmware may mend it"));
  } else if (record.event == "probe_refused" && seen_.insert(record.event).second) {
    fresh_.push_back(
        warning("probe_refused", std::move(record.message),
                "none is needed: a mount loses one connection, and then probes with NULL calls"));
  }
}

std::vector<Finding> VerbNotices::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(fresh_, {});
}

}  // namespace rpcrdma::diagnosis
