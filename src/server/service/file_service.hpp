#pragma once

// This directory owns the RPC programs as a whole: their registration, with rpcbind too, and the
// dispatch of each call from the event loop to a worker. FileService is used on the loop's thread.
// It may call the library's Server, v3, v4, workers and the file layer.

#include <chrono>
#include <memory>

#include "rpcrdma/log.hpp"
#include "rpcrdma/server.hpp"
#include "server/service/descriptor_store.hpp"
#include "server/service/handover_state.hpp"
#include "server/vfs/file_store.hpp"
#include "server/vfs/striped.hpp"
#include "support/state_report.hpp"

namespace rpcrdma::server {

struct Backend;

struct ServiceOptions {
  std::shared_ptr<Logger> logger;  ///< None means no log.

  /// Enforce `secure` on `rdma` too. The Linux client binds no reserved port there.
  bool rdma_secure = true;

  /// Serve a local connection only if root or this process's user made it.
  bool own_user_only = false;

  /// How long a silent NFSv4 client keeps its locks, and the longest grace after a restart.
  std::chrono::seconds lease_time{90};

  /// How long a call waits for another client's delegation, before it is told to retry.
  std::chrono::milliseconds longest_wait{2000};

  /// If null, the kernel releases clients' locks when the process ends.
  std::shared_ptr<DescriptorStore> descriptor_store;

  /// Two processors cannot keep one shard's lock busy.
  std::size_t worker_shards = (storage::usable_processors() + 1) / 2;
};

/// The service sends NFSv4 callbacks only while this lives. Destroy it before the server, and not
/// from one of the loop's callbacks.
using CallbackPermit = std::shared_ptr<const void>;

/// NFS and MOUNT on a file store. Use it on the loop's thread; the file work runs elsewhere.
///
/// It must outlive the server that it serves on, and the loop must outlive both.
class FileService {
 public:
  FileService(std::unique_ptr<storage::FileStore> store, const ServiceOptions& options);
  ~FileService();

  storage::FileStore& store() noexcept;

  /// Registers every program with the server, and installs the server's one connection watcher.
  CallbackPermit serve_on(Server& server);

  /// Call it after a reload, on any thread. Opens, locks and delegations that the new exports do
  /// not allow are revoked soon after, and delegations that were granted on other terms are
  /// recalled.
  void exports_changed();

  StateReport report() const;

  /// The server's status, with what only this service can count.
  ServerStatus amended(ServerStatus status) const;

  /// Tell it of each listener, with the real port.
  void add_listener(const Url& url);

  /// Once the server has stopped, drops the calls that have not begun and waits for the rest.
  /// If this returns false a file system is stuck, and so would the destructor be.
  bool drain(Duration timeout);

  /// Serializes the NFSv4 state for the next server. Call it after drain().
  HandoverState save_state();

  /// Restores the previous server's NFSv4 state. Call it before serve_on(). It takes the
  /// descriptors that it needs, and blocks for a few seconds at most. After an error, clients
  /// reclaim as after a crash. The error's message completes a sentence that begins with the
  /// handover file's name.
  Result<RestoredCounts> restore_state(HandoverState& saved_state);

 private:
  std::unique_ptr<Backend> backend_;
};

}  // namespace rpcrdma::server
