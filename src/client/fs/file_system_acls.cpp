// POSIX ACLs: reading and changing them, and what they mean for new files.

#include "client/fs/file_system.hpp"

namespace rpcrdma::client {
namespace {

/// How far through a directory's names to look for files whose ACLs are unknown.
constexpr std::size_t kMaxNeighboursSeen = 16 * kMaxPlainFiles;

/// The failure says nothing about ACLs, and whatever needed them would meet it too.
bool ends_the_operation(Failure failure) {
  return failure.number == EINTR || failure.number == ESTALE || failure.number == ESHUTDOWN ||
         failure.number == ETIMEDOUT || (failure.number == EIO && !failure.undeliverable);
}

bool is_worth_a_hint(const Node& node) {
  return node.cache.acls() == nullptr && node.hinted != node.cache.generation() &&
         !S_ISLNK(node.cache.get().mode);
}

struct Neighbours {
  std::vector<std::string> names;
  std::vector<NodePtr> nodes;
};

/// The node, and others in its directory that the same program will probably ask about next.
Neighbours neighbours_of(const Node& node) {
  const NameCache::Names& all = node.own_name.cache->all();
  Neighbours found;
  NameCache::Names::const_iterator name = node.own_name.name;
  for (std::size_t left = std::min(all.size(), kMaxNeighboursSeen);
       left > 0 && found.names.size() < kMaxPlainFiles; --left) {
    if (Node* const other = name->second.node; other != nullptr && is_worth_a_hint(*other)) {
      other->hinted = other->cache.generation();
      found.names.push_back(name->first);
      found.nodes.push_back(other->shared_from_this());
    }
    name = std::next(name) == all.end() ? all.begin() : std::next(name);
  }
  return found;
}

}  // namespace

Pending<Acls> FileSystem::fetch_acls(const Caller& caller, Node& node) {
  if (!context_.settings.acls) {
    co_return Failure{EOPNOTSUPP};
  }
  const Ticket asked = context_.ticket();
  ++node.acl_fetches;
  auto read = co_await context_.protocol.get_acls(caller, node.handle);
  --node.acl_fetches;
  if (!read) {
    co_return noted(node, read.error());
  }
  if (node.cache.observe(read->attributes, asked) ||
      (!read->attributes && !node.cache.changed_since(asked))) {
    node.cache.know(KnownAcls::of(read->acls));
  }
  co_return std::move(read->acls);
}

Pending<std::shared_ptr<const KnownAcls>> FileSystem::learn_acls(const Caller& caller, Node& node) {
  if (node.cache.acls() != nullptr && (node.cache.fresh() || !context_.settings.acls)) {
    co_return node.cache.share_acls();
  }
  const Outcome<Acls> acls = co_await fetch_acls(caller, node);
  if (acls) {
    co_return KnownAcls::of(*acls);
  }
  if (ends_the_operation(acls.error())) {
    co_return acls.error();
  }
  node.cache.know(KnownAcls::withheld());
  co_return KnownAcls::withheld();
}

/// `ls -l` asks every file for its ACL, and most have none.
Pending<void> FileSystem::find_plain_neighbours(const Caller& caller, Node& node) {
  if (node.own_name.cache == nullptr || !is_worth_a_hint(node)) {
    co_return {};
  }
  const NodePtr directory = node.own_name.cache->directory().shared_from_this();
  const Neighbours neighbours = neighbours_of(node);
  if (neighbours.names.size() == 1) {
    co_return {};
  }
  const Ticket asked = context_.ticket();
  const auto plain =
      co_await context_.protocol.find_plain(caller, directory->handle, neighbours.names);
  if (!plain) {
    const bool ends = ends_the_operation(plain.error()) && plain.error().number != ESTALE;
    co_return ends ? Outcome<void>(plain.error()) : Outcome<void>();
  }
  for (const PlainFile& file : *plain) {
    AttributeCache& cache = neighbours.nodes[file.index]->cache;
    if (inode_number(file.attributes) == inode_number(cache.get()) &&
        cache.observe(file.attributes, asked)) {
      cache.know(KnownAcls::none());
    }
  }
  co_return {};
}

std::optional<Acls> FileSystem::cached_acls(const Node& node) const {
  const KnownAcls* const known = node.cache.acls();
  return known != nullptr && node.cache.fresh() && context_.settings.acls ? known->lists
                                                                          : std::nullopt;
}

Pending<Acls> FileSystem::get_acls(const Caller& caller, Node& node) {
  if (S_ISLNK(node.cache.get().mode) || !context_.settings.acls) {
    co_return Failure{EOPNOTSUPP};
  }
  const Outcome<void> hinted = co_await find_plain_neighbours(caller, node);
  if (!hinted) {
    co_return hinted.error();
  }
  if (std::optional<Acls> cached = cached_acls(node)) {
    co_return std::move(*cached);
  }
  co_return co_await fetch_acls(caller, node);
}

Pending<void> FileSystem::set_acl(const Caller& caller, Node& node, AclKind kind, const Acl& acl) {
  if (S_ISLNK(node.cache.get().mode) || !context_.settings.acls) {
    co_return Failure{EOPNOTSUPP};
  }
  if (acl.size() > nfs::kMaxAclEntries) {
    co_return Failure{E2BIG};
  }
  // Queued data must go while its writer still has the right to write it.
  const Outcome<void> stable = co_await node.make_mapped_stable(caller.interruption, context_.pages,
                                                                PageCache::InodeLock::held);
  if (!stable) {
    co_return stable;
  }
  // What is sent again unchanged, the other list or the mode, must be the server's latest.
  Outcome<Acls> acls = Acls();
  if (node.is_directory() || acl.empty()) {
    acls = co_await fetch_acls(caller, node);
  }
  if (!acls) {
    co_return acls.error();
  }
  if (acl.empty() && acls->of(kind).empty()) {
    co_return {};
  }
  acls->of(kind) = acl;
  const auto after =
      co_await context_.protocol.set_acls(caller, node.handle, node.cache.get(), *acls);
  node.cache.changed();
  if (!after) {
    co_return noted(node, after.error());
  }
  node.cache.changed(*after);
  co_await outwait_shared_names(caller, node);
  co_return {};
}

/// A default ACL takes the place of the umask (acl(5)). The server passes the ACL itself on.
Pending<mode_t> FileSystem::mode_for_new_file(const Caller& caller, Node& directory, mode_t mode) {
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
