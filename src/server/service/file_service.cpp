#include "server/service/file_service.hpp"

#include "nfs/v3/acl_hints.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/nfsacl.hpp"
#include "server/service/dispatch.hpp"
#include "server/v3/nlm_refusal.hpp"
#include "server/v4/recovery/handover.hpp"
#include "server/v4/service.hpp"

namespace rpcrdma::server {

nfs::Status to_status(storage::Errno failure) noexcept {
  if (failure == storage::kMalformedHandle) {
    return nfs::Status::badhandle;
  }
  if (failure == storage::kGuardMismatch) {
    return nfs::Status::not_sync;
  }
  if (failure == storage::kBadCookie) {
    return nfs::Status::bad_cookie;
  }
  return nfs::status_from_errno(failure.number);
}

FileService::FileService(std::unique_ptr<storage::FileStore> store, const ServiceOptions& options)
    : backend_(
          std::make_unique<Backend>(options.logger, options.worker_shards, options.longest_wait)) {
  backend_->store = std::move(store);
  backend_->rdma_secure = options.rdma_secure;
  if (options.own_user_only) {
    backend_->local_peers = std::make_unique<LocalPeers>(options.logger);
  }
  backend_->v4 = std::make_shared<v4::Service>(*backend_, options.lease_time, options.logger,
                                               options.descriptor_store);
}

FileService::~FileService() {
  backend_->v4->state_manager.stop();
  backend_->parked.stop();
}

storage::FileStore& FileService::store() noexcept { return *backend_->store; }

CallbackPermit FileService::serve_on(Server& server) {
  Program files{.number = nfs::v3::kProgram, .version = nfs::v3::kVersion};
  add_v3_attributes(files, *backend_);
  add_v3_contents(files, *backend_);
  add_v3_listing(files, *backend_);
  add_v3_names(files, *backend_);
  server.serve(std::move(files));

  Program acls{.number = nfs::acl3::kProgram, .version = nfs::acl3::kVersion};
  add_v3_acls(acls, *backend_);
  server.serve(std::move(acls));

  Program hints{.number = nfs::acl_hints::kProgram, .version = nfs::acl_hints::kVersion};
  add_acl_hints(hints, *backend_);
  server.serve(std::move(hints));

  Program mounts{.number = nfs::mount3::kProgram, .version = nfs::mount3::kVersion};
  add_mount3(mounts, *backend_);
  server.serve(std::move(mounts));

  server.serve(make_lock_refuser());

  backend_->v4->serve_on(server);
  return {&backend_->v4->state_manager,
          [](v4::StateManager* state_manager) { state_manager->call_back_through(nullptr); }};
}

void FileService::exports_changed() { v4::evict_barred_clients(*backend_->v4); }

StateReport FileService::report() const {
  return backend_->v4->state_manager.change([](const v4::state::Tables& tables) {
    return v4::state::report(tables, std::chrono::steady_clock::now());
  });
}

ServerStatus FileService::amended(ServerStatus status) const {
  backend_->v4->statistics.amend(status);
  return status;
}

void FileService::add_listener(const Url& url) {
  if (backend_->local_peers) {
    backend_->local_peers->add_listener(url);
  }
}

bool FileService::drain(Duration timeout) {
  const TimePoint deadline = std::chrono::steady_clock::now() + timeout;
  backend_->v4->state_manager.stop();
  backend_->parked.stop();
  bool drained = true;
  for (WorkerPool* pool : {&backend_->workers, &backend_->lookups}) {
    drained = pool->drain(deadline - std::chrono::steady_clock::now()) && drained;
  }
  return drained;
}

HandoverState FileService::save_state() { return v4::save_state(*backend_->v4); }

Result<RestoredCounts> FileService::restore_state(HandoverState& saved_state) {
  return v4::restore_state(*backend_->v4, saved_state);
}

}  // namespace rpcrdma::server
