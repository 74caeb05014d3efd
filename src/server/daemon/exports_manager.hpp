#pragma once

#include <cstdint>
#include <memory>

#include "admin/control/protocol.hpp"
#include "rpcrdma/log.hpp"
#include "server/config/settings.hpp"
#include "server/service/file_service.hpp"
#include "server/vfs/file_store.hpp"
#include "server/workers/worker_pool.hpp"

namespace rpcrdma::rpcrdmad {

/// Whether an admin asked for the exports to be read, and so will see an error.
enum class Invocation : std::uint8_t { interactive, unattended };

/// The exports that the settings name. It blocks.
storage::ParsedExports read_exports(const Settings& settings, Invocation invocation);

/// Reloads the exports, follows file systems that come and go, and answers `rpcrdmactl exports`.
/// Use it on the loop's thread; the work runs on its own workers. The constructor's arguments must
/// outlive it.
class ExportsManager {
 public:
  ExportsManager(EventLoop& loop, const Settings& settings, server::FileService& service,
                 Logger& log);

  /// The outcome goes to the log.
  void reload();

  /// `on_done` runs later, on the loop.
  void answer(const control::ExportsQuery& query, control::OnResult on_done);

  /// Takes no more work. Returns false if some is still stuck after `timeout`.
  bool drain(Duration timeout) { return workers_.drain(timeout); }

 private:
  void recheck_later();
  void recheck_now();

  // These block.
  control::Json reload_now();
  Result<control::Json> explain(const control::ExportsQuery& query);

  EventLoop& loop_;
  const Settings& settings_;
  server::FileService& service_;
  storage::FileStore& store_;
  Logger& log_;
  Timer recheck_;
  server::WorkerPool workers_;  ///< Last, so that no worker outlives what it uses.
};

}  // namespace rpcrdma::rpcrdmad
