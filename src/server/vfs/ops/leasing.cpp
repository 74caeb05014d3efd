// Leases for clients that keep files to themselves, and passing the leases of others.

#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

LeaseTable::Target lease_target_of(VerifiedHandle& file) {
  return {file.inode, file.exp.id(),
          [&file] { return file.cached->close_idle(CachedFile::Clock::now()); }};
}

}  // namespace

/// A submount closes when it is idle, so that it can be unmounted, and `subtree_check` must see
/// each open.
bool VerifiedHandle::may_be_leased() const {
  return options.delegations && !options.subtree_check && !submount && exp.can_lease(inode) &&
         !inode.is_write_protected;
}

ErrnoOr<void> FileStore::State::pass_leases(const NfsCaller& caller, VerifiedHandle& file,
                                            Use use) {
  if (!file.exp.can_lease(file.inode)) {
    return {};
  }
  auto pass = leases.admit(caller, lease_target_of(file), use);
  if (!pass) {
    return pass.error();
  }
  file.pass = std::move(*pass);
  if (file.pass.descriptor()) {
    file.cached->keep(CachedFile::Purpose::read, file.pass.descriptor());
  }
  if (file.pass.has_write_lease() && use != Use::read) {
    file.cached->keep(CachedFile::Purpose::write, file.pass.descriptor());
  }
  return {};
}

ErrnoOr<LeasePass> FileStore::State::pass_leases(const NfsCaller& caller, Export& exp, Inode& file,
                                                 Use use) {
  return exp.can_lease(file) ? leases.admit(caller, {file, exp.id(), [] { return false; }}, use)
                             : LeasePass();
}

LeaseTable& FileStore::leases() noexcept { return state_->leases; }

ErrnoOr<LeaseTerms> FileStore::lease_terms(const NfsCaller& caller, HandleView file) const {
  const auto contents = state_->decode(caller, file);
  const auto grant = contents ? state_->exports.admit(caller, contents->export_id, Intent::read)
                              : contents.error();
  return grant ? ErrnoOr<LeaseTerms>(grant->options.digest()) : grant.error();
}

ErrnoOr<GrantedLease> FileStore::lease(const NfsCaller& caller, HandleView file, LeaseHolder holder,
                                       Access access, bool is_owed) {
  auto target = state_->verify_as_anyone(caller, file,
                                         access == Access::read ? Intent::read : Intent::modify);
  if (!target) {
    return target.error();
  }
  if (!target->may_be_leased()) {
    return Errno{EOPNOTSUPP};
  }
  auto lease = state_->leases.grant(lease_target_of(*target), file, holder, access, is_owed);
  if (!lease) {
    return lease.error();
  }
  return GrantedLease{std::move(*lease), target->exp.seen(target->inode), target->options.digest()};
}

}  // namespace rpcrdma::storage
