// POSIX ACLs: reading and changing them, and what they mean for new files.

#include "client/fs/file_system.hpp"

namespace rpcrdma::client {
namespace {

/// How far through a directory's names to look for files whose ACLs are unknown.
constexpr std::size_t kMaxNeighboursSeen = 16 * kMaxPlainFiles;

/// The failure says nothing about ACLs, and whatever needed them would meet it too.
bool ends_the_operation(FileError failure) {
  return failure.number == EINTR || failure.number == ESTALE || failure.number == ESHUTDOWN ||
         failure.number == ETIMEDOUT || (failure.number == EIO && !failure.undeliverable);
}

bool is_worth_a_hint(const Inode& inode) {
  return inode.cache.acls() == nullptr && inode.hinted != inode.cache.generation() &&
         !S_ISLNK(inode.cache.get().mode);
}

struct Neighbours {
  std::vector<std::string> names;
  std::vector<InodePtr> inodes;
};

/// The node, and others in its directory that the same program will probably ask about next.
Neighbours neighbours_of(const Inode& inode) {
  const DentryCache::Dentries& all = inode.own_dentry.cache->all();
  Neighbours found;
  DentryCache::Dentries::const_iterator name = inode.own_dentry.position;
  for (std::size_t left = std::min(all.size(), kMaxNeighboursSeen);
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

AsyncResult<Acls> FileSystem::fetch_acls(const Caller& caller, Inode& inode) {
  if (!context_.settings.acls) {
    co_return FileError{EOPNOTSUPP};
  }
  const LogicalTime asked = context_.next_time();
  ++inode.acl_fetches;
  auto read = co_await context_.protocol.get_acls(caller, inode.handle);
  --inode.acl_fetches;
  if (!read) {
    co_return noted(inode, read.error());
  }
  if (inode.cache.observe(read->attributes, asked) ||
      (!read->attributes && !inode.cache.changed_since(asked))) {
    inode.cache.cache_acls(KnownAcls::of(read->acls));
  }
  co_return std::move(read->acls);
}

AsyncResult<std::shared_ptr<const KnownAcls>> FileSystem::learn_acls(const Caller& caller,
                                                                     Inode& inode) {
  if (inode.cache.acls() != nullptr && (inode.cache.fresh() || !context_.settings.acls)) {
    co_return inode.cache.share_acls();
  }
  const FileResult<Acls> acls = co_await fetch_acls(caller, inode);
  if (acls) {
    co_return KnownAcls::of(*acls);
  }
  if (ends_the_operation(acls.error())) {
    co_return acls.error();
  }
  inode.cache.cache_acls(KnownAcls::withheld());
  co_return KnownAcls::withheld();
}

/// `ls -l` asks every file for its ACL, and most have none.
AsyncResult<void> FileSystem::find_plain_neighbours(const Caller& caller, Inode& inode) {
  if (inode.own_dentry.cache == nullptr || !is_worth_a_hint(inode)) {
    co_return {};
  }
  const InodePtr directory = inode.own_dentry.cache->directory().shared_from_this();
  const Neighbours neighbours = neighbours_of(inode);
  if (neighbours.names.size() == 1) {
    co_return {};
  }
  const LogicalTime asked = context_.next_time();
  const auto plain =
      co_await context_.protocol.find_plain(caller, directory->handle, neighbours.names);
  if (!plain) {
    const bool ends = ends_the_operation(plain.error()) && plain.error().number != ESTALE;
    co_return ends ? FileResult<void>(plain.error()) : FileResult<void>();
  }
  for (const PlainFile& file : *plain) {
    AttributeCache& cache = neighbours.inodes[file.index]->cache;
    if (inode_number(file.attributes) == inode_number(cache.get()) &&
        cache.observe(file.attributes, asked)) {
      cache.cache_acls(KnownAcls::none());
    }
  }
  co_return {};
}

std::optional<Acls> FileSystem::cached_acls(const Inode& inode) const {
  const KnownAcls* const known = inode.cache.acls();
  return known != nullptr && inode.cache.fresh() && context_.settings.acls ? known->lists
                                                                           : std::nullopt;
}

AsyncResult<Acls> FileSystem::get_acls(const Caller& caller, Inode& inode) {
  if (S_ISLNK(inode.cache.get().mode) || !context_.settings.acls) {
    co_return FileError{EOPNOTSUPP};
  }
  const FileResult<void> hinted = co_await find_plain_neighbours(caller, inode);
  if (!hinted) {
    co_return hinted.error();
  }
  if (std::optional<Acls> cached = cached_acls(inode)) {
    co_return std::move(*cached);
  }
  co_return co_await fetch_acls(caller, inode);
}

AsyncResult<void> FileSystem::set_acl(const Caller& caller, Inode& inode, AclKind kind,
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
  // What is sent again unchanged, the other list or the mode, must be the server's latest.
  FileResult<Acls> acls = Acls();
  if (inode.is_directory() || acl.empty()) {
    acls = co_await fetch_acls(caller, inode);
  }
  if (!acls) {
    co_return acls.error();
  }
  if (acl.empty() && acls->of(kind).empty()) {
    co_return {};
  }
  acls->of(kind) = acl;
  const auto after =
      co_await context_.protocol.set_acls(caller, inode.handle, inode.cache.get(), *acls);
  inode.cache.changed();
  if (!after) {
    co_return noted(inode, after.error());
  }
  inode.cache.changed(*after);
  co_await outwait_shared_names(caller, inode);
  co_return {};
}

/// A default ACL takes the place of the umask (acl(5)). The server passes the ACL itself on.
AsyncResult<mode_t> FileSystem::mode_for_new_file(const Caller& caller, Inode& directory,
                                                  mode_t mode) {
  if (S_ISLNK(mode)) {
    co_return mode;
  }
  const auto known = co_await learn_acls(caller, directory);
  if (!known) {
    co_return known.error();
  }
  const mode_t allowed = (*known)->inherited.value_or(~caller.umask);
  co_return mode&(allowed | ~mode_t{ACCESSPERMS});
}

}  // namespace rpcrdma::client
