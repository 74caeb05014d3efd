#include "client/fs/export_monitor.hpp"

namespace rpcrdma::client {
namespace {

bool may_concern_the_export(int error) { return error == ESTALE || error == EACCES; }

}  // namespace

void ExportMonitor::note(FileError failure) {
  if (may_concern_the_export(failure.number) && !interrupted(&stopping_) &&
      !std::exchange(is_watching_, true)) {
    context_.background.spawn(watch());
  }
}

Async<void> ExportMonitor::watch() {
  const Caller nobody{.interruption = &stopping_};
  Condition never(context_.scheduler);
  do {
    const TimePoint now = context_.scheduler.now();
    co_await never.wait(&stopping_, std::max(next_probe_, now) - now);
    if (interrupted(&stopping_)) {
      break;
    }
    next_probe_ = context_.scheduler.now() + kProbeInterval;
    const FileResult<Attributes> root = co_await metadata_ops_.get_attributes(nobody, root_);
    if (root || may_concern_the_export(root.error().number)) {
      set_problem(root ? 0 : root.error().number);
    }
  } while (!problem_.empty());
  is_watching_ = false;
}

void ExportMonitor::set_problem(int error) {
  const char* problem =
      error == ESTALE
          ? "the server no longer exports its directory; restore the export, or mount again"
          : "the server denies this host access to the export; check its exports";
  if (std::exchange(problem_, error == 0 ? "" : problem) == problem_) {
    return;
  }
  context_.log(error == 0
                   ? LogRecord{LogLevel::info, "export_restored", "the export is back"}
                   : LogRecord{LogLevel::error, "export_lost", problem_, {{"errno", -error}}});
}

}  // namespace rpcrdma::client
