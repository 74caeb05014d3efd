#include "client/io/delegated_files.hpp"

namespace rpcrdma::client {

DelegatedFiles::DelegatedFiles(Context& context, DelegationOps& delegation_ops, InodeTable& inodes)
    : context_(context), delegation_ops_(delegation_ops), inodes_(inodes) {
  delegation_ops_.set_holder(this);
}

DelegatedFiles::~DelegatedFiles() { delegation_ops_.set_holder(nullptr); }

/// Only the reply that brought a delegation is sure to have attributes from after the grant.
void DelegatedFiles::note_open(Inode& inode, OpenState state, LogicalTime asked) {
  DelegationPtr delegation = delegation_ops_.find(inode.handle);
  if (delegation && delegation != inode.cache.delegation()) {
    const LogicalTime since = delegation->came_with(state) ? asked : context_.next_time();
    inode.cache.delegate(std::move(delegation), since);
    inode.data.note_delegation();
  }
}

Async<void> DelegatedFiles::flush(Interruption* interruption, const FileHandle& file) {
  if (const InodePtr inode = inodes_.find(file)) {
    (void)co_await inode->make_stable(interruption);
  }
}

/// Told that the file has changed since the grant, Linux's server sets its times to the present
/// (RFC 8881 §10.4.3). That is right only for a file that is still being written.
std::optional<DelegationHolder::View> DelegatedFiles::view(const FileHandle& file) const {
  const InodePtr inode = inodes_.find(file);
  if (!inode || !inode->cache.is_vouched_for() || inode->has_deferred_change()) {
    return std::nullopt;
  }
  const AttributeCache& cache = inode->cache;
  if (cache.changed_since(cache.delegated_at()) ||
      (inode->opens == 0 && cache.written_since(cache.delegated_at()))) {
    return std::nullopt;
  }
  const bool has_unsent_data = inode->writes && !inode->writes->reached(Stability::unstable);
  return View{cache.get().change_attr + (has_unsent_data ? 1 : 0), inode->attributes().size};
}

}  // namespace rpcrdma::client
