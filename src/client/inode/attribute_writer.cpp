#include "client/inode/attribute_writer.hpp"

#include <algorithm>

#include <sys/stat.h>

#include <utility>

#include "client/locks/file_locks.hpp"

namespace rpcrdma::client {

/// A write clears set-id bits, so those must keep their place among the writes. A quota could
/// refuse a new group to anybody but root.
std::optional<AttributeWriter::Precedent> AttributeWriter::precedent_for(
    const Caller& caller, const Inode& inode, const AttributeChanges& changes) {
  const Attributes file = inode.attributes();
  const KnownAcls* const acls = inode.cache.acls();
  const bool changes_owner =
      changes.uid.value_or(file.uid) != file.uid || changes.gid.value_or(file.gid) != file.gid;
  if (!inode.creator || inode.creator->credentials != caller.credentials || inode.opens != 1 ||
      changes.size || ((changes.permissions.value_or(0) | file.mode) & (S_ISUID | S_ISGID)) != 0 ||
      (changes_owner && caller.credentials.uid != 0) || (acls != nullptr && acls->has_access_acl) ||
      (inode.mappable_opens > 0 && inode.data.has_data())) {
    return std::nullopt;
  }
  return Precedent{caller.credentials,
                   file.file_system,
                   file.uid == caller.credentials.uid,
                   changes.permissions.has_value(),
                   changes.accessed || changes.modified,
                   changes.uid,
                   changes.gid};
}

bool AttributeWriter::is_established(const Precedent& precedent) const {
  return std::ranges::any_of(precedents_, [&](const auto& known) {
    return known.first == precedent && known.second > context_.scheduler.now();
  });
}

void AttributeWriter::establish(Precedent precedent) {
  std::erase_if(precedents_, [&](const auto& known) { return known.first == precedent; });
  if (precedents_.size() == kMaxPrecedents) {
    precedents_.pop_front();
  }
  precedents_.emplace_back(std::move(precedent), context_.scheduler.now() + kPrecedentLifetime);
}

AsyncResult<void> AttributeWriter::set_attributes(const Caller& caller, Inode& inode,
                                                  const AttributeChanges& changes) {
  if (changes.size.value_or(0) > context_.server.limits().file_size) {
    co_return FileError{EFBIG};
  }
  if (changes.size && inode.locks && inode.locks->has_lost_holder()) {
    co_return FileError{EIO};
  }
  std::optional<Precedent> precedent = precedent_for(caller, inode, changes);
  if (precedent && inode.holds_write_delegation() && is_established(*precedent) &&
      write_behind_.of(inode).can_defer()) {
    inode.writes->defer(caller.credentials, changes);
    co_return {};
  }

  // Write dirty pages back first. Later, they would move the mtime again, or their writer might
  // have lost the right to write. During a truncation the kernel writes none back.
  if (!changes.size) {
    const FileResult<void> stable = co_await inode.make_mapped_stable(
        caller.interruption, context_.pages, PageCache::InodeLock::held);
    if (!stable) {
      co_return stable;
    }
  }
  const WriteBehind::Change call = [&](Fence fence) {
    return metadata_ops_.set_attributes(caller, inode.handle, changes, std::move(fence));
  };
  FileResult<void> outcome = co_await write_behind_.of(inode).change(caller.interruption, call);
  if (!outcome) {
    co_return stale_handles_.note_error(inode, outcome.error());
  }
  if (precedent) {
    establish(std::move(*precedent));
  }
  if (!inode.cache.fresh()) {
    outcome = co_await attributes_.fetch(caller, inode);
  }
  co_await entry_timeouts_.await_expiry(caller, inode);
  co_return outcome;
}

AsyncResult<void> AttributeWriter::set_acl(const Caller& caller, Inode& inode, AclKind kind,
                                           const Acl& acl) {
  if (S_ISLNK(inode.cache.get().mode) || !context_.settings.acls) {
    co_return FileError{EOPNOTSUPP};
  }
  if (acl.size() > nfs::kMaxAclEntries) {
    co_return FileError{E2BIG};
  }
  // Queued data must go while its writer still has the right to write it.
  const FileResult<void> stable = co_await inode.make_mapped_stable(
      caller.interruption, context_.pages, PageCache::InodeLock::held);
  if (!stable) {
    co_return stable;
  }
  // SETACL also sends what does not change, the other ACL or the mode, so that must be the server's
  // latest. On version 4 the ACLs come with no attributes.
  FileResult<Acls> acls = Acls();
  if (inode.is_directory() || acl.empty()) {
    const LogicalTime asked = context_.next_time();
    acls = co_await acls_.fetch(caller, inode);
    if (acls && !inode.cache.confirmed_since(asked)) {
      const FileResult<void> fetched = co_await attributes_.fetch(caller, inode);
      if (!fetched) {
        co_return fetched;
      }
    }
  }
  if (!acls) {
    co_return acls.error();
  }
  if (acl.empty() && acls->of(kind).empty()) {
    co_return {};
  }
  acls->of(kind) = acl;
  const auto after = co_await acl_ops_.set_acls(caller, inode.handle, inode.cache.get(), *acls);
  inode.cache.changed();
  if (!after) {
    co_return stale_handles_.note_error(inode, after.error());
  }
  inode.cache.changed(*after);
  co_await entry_timeouts_.await_expiry(caller, inode);
  co_return {};
}

}  // namespace rpcrdma::client
