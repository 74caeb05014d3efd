#include "client/inode/acl_reader.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

namespace rpcrdma::client {
namespace {

/// How far through a directory's names to look for files whose ACLs are unknown.
constexpr std::size_t kMaxSiblingsSeen = 16 * kMaxPlainFiles;

/// Whether the error is unrelated to ACLs, so that the operation which needed them would fail in
/// the same way.
bool ends_the_operation(FileError failure) {
  return failure.number == EINTR || failure.number == ESTALE || failure.number == ESHUTDOWN ||
         failure.number == ETIMEDOUT || (failure.number == EIO && !failure.undeliverable);
}

bool is_worth_a_hint(const Inode& inode) {
  return inode.cache.acls() == nullptr && inode.hinted != inode.cache.generation() &&
         !S_ISLNK(inode.cache.get().mode);
}

struct Siblings {
  std::vector<std::string> names;
  std::vector<InodePtr> inodes;
};

/// The inode, and others in its directory that the same program will probably ask about next.
Siblings siblings_of(const Inode& inode) {
  const DentryCache::Dentries& all = inode.own_dentry.cache->all();
  Siblings found;
  DentryCache::Dentries::const_iterator name = inode.own_dentry.position;
  for (std::size_t left = std::min(all.size(), kMaxSiblingsSeen);
       left > 0 && found.names.size() < kMaxPlainFiles; --left) {
    if (Inode* const other = name->second.inode; other != nullptr && is_worth_a_hint(*other)) {
      other->hinted = other->cache.generation();
      found.names.push_back(name->first);
      found.inodes.push_back(other->shared_from_this());
    }
    name = std::next(name) == all.end() ? all.begin() : std::next(name);
  }
  return found;
}

}  // namespace

AsyncResult<Acls> AclReader::get(const Caller& caller, Inode& inode) {
  if (S_ISLNK(inode.cache.get().mode) || !context_.settings.acls) {
    co_return FileError{EOPNOTSUPP};
  }
  const FileResult<void> hinted = co_await find_plain_siblings(caller, inode);
  if (!hinted) {
    co_return hinted.error();
  }
  if (std::optional<Acls> cached = get_cached(inode)) {
    co_return std::move(*cached);
  }
  co_return co_await fetch(caller, inode);
}

std::optional<Acls> AclReader::get_cached(const Inode& inode) const {
  const KnownAcls* const known = inode.cache.acls();
  return known != nullptr && inode.cache.fresh() && context_.settings.acls ? known->lists
                                                                           : std::nullopt;
}

AsyncResult<Acls> AclReader::fetch(const Caller& caller, Inode& inode) {
  if (!context_.settings.acls) {
    co_return FileError{EOPNOTSUPP};
  }
  const FileResult<void> sent = co_await inode.send_deferred_change(caller.interruption);
  if (!sent) {
    co_return sent.error();
  }
  const LogicalTime asked = context_.next_time();
  ++inode.acl_fetches;
  auto read = co_await acl_ops_.get_acls(caller, inode.handle);
  --inode.acl_fetches;
  if (!read) {
    co_return stale_handles_.note_error(inode, read.error());
  }
  if (inode.cache.observe(read->attributes, asked) ||
      (!read->attributes && !inode.cache.changed_since(asked))) {
    inode.cache.cache_acls(KnownAcls::of(read->acls));
  }
  co_return std::move(read->acls);
}

AsyncResult<std::shared_ptr<const KnownAcls>> AclReader::learn(const Caller& caller, Inode& inode) {
  if (inode.cache.acls() != nullptr && (inode.cache.fresh() || !context_.settings.acls)) {
    co_return inode.cache.share_acls();
  }
  const FileResult<Acls> acls = co_await fetch(caller, inode);
  if (acls) {
    co_return KnownAcls::of(*acls);
  }
  if (ends_the_operation(acls.error())) {
    co_return acls.error();
  }
  inode.cache.cache_acls(KnownAcls::withheld());
  co_return KnownAcls::withheld();
}

/// A default ACL takes the place of the umask (acl(5)). The server passes the ACL itself on.
AsyncResult<mode_t> AclReader::mode_for_new_file(const Caller& caller, Inode& directory,
                                                 mode_t mode) {
  if (S_ISLNK(mode)) {
    co_return mode;
  }
  const auto known = co_await learn(caller, directory);
  if (!known) {
    co_return known.error();
  }
  const mode_t allowed = (*known)->inherited.value_or(~caller.umask);
  co_return mode&(allowed | ~mode_t{ACCESSPERMS});
}

/// `ls -l` asks every file for its ACL, and most have none.
AsyncResult<void> AclReader::find_plain_siblings(const Caller& caller, Inode& inode) {
  if (inode.own_dentry.cache == nullptr || !is_worth_a_hint(inode)) {
    co_return {};
  }
  const InodePtr directory = inode.own_dentry.cache->directory().shared_from_this();
  const Siblings siblings = siblings_of(inode);
  if (siblings.names.size() == 1) {
    co_return {};
  }
  const LogicalTime asked = context_.next_time();
  const auto plain = co_await acl_ops_.find_plain(caller, directory->handle, siblings.names);
  if (!plain) {
    const bool ends = ends_the_operation(plain.error()) && plain.error().number != ESTALE;
    co_return ends ? FileResult<void>(plain.error()) : FileResult<void>();
  }
  for (const PlainFile& file : *plain) {
    AttributeCache& cache = siblings.inodes[file.index]->cache;
    if (inodes_.inode_number(file.attributes) == inodes_.inode_number(cache.get()) &&
        cache.observe(file.attributes, asked)) {
      cache.cache_acls(KnownAcls::none());
    }
  }
  co_return {};
}

}  // namespace rpcrdma::client
