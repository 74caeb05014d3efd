#include "client/fuse/cache/mount_point_dentries.hpp"

namespace rpcrdma::mount {

void MountPointDentries::note(client::NodeId parent, std::string_view name, client::NodeId nodeid) {
  if (find(parent, name) == nodeid) {
    return;
  }
  forget(parent, name);
  forget(nodeid);
  Known& known = by_nodeid_[nodeid];
  known.name = by_name_.emplace(Name(parent, name), nodeid).first;
  journal_.save(known.saved, client::RecordKind::mount_point_dentry, parent, name, nodeid);
}

void MountPointDentries::inherit() {
  for (const client::Record& record : journal_.inherit(client::RecordKind::mount_point_dentry)) {
    client::NodeId parent = 0;
    std::string_view name;
    client::NodeId nodeid = 0;
    record.read(parent, name, nodeid);
    note(parent, name, nodeid);
  }
}

void MountPointDentries::forget(client::NodeId nodeid) {
  if (const auto known = by_nodeid_.extract(nodeid)) {
    by_name_.erase(known.mapped().name);
  }
}

void MountPointDentries::forget(client::NodeId parent, std::string_view name) {
  if (const auto nodeid = find(parent, name)) {
    forget(*nodeid);
  }
}

std::optional<client::NodeId> MountPointDentries::find(client::NodeId parent,
                                                       std::string_view name) const {
  const auto found = by_name_.find(Name(parent, name));
  return found != by_name_.end() ? std::optional(found->second) : std::nullopt;
}

void MountPointDentries::defer_error(client::NodeId nodeid, Requester requester, int error,
                                     TimePoint now) {
  std::erase_if(deferred_, [now](const auto& entry) { return entry.second.expires <= now; });
  deferred_[{nodeid, requester}] = {error, now + kErrorLifetime};
}

int MountPointDentries::take_error(client::NodeId nodeid, Requester requester, TimePoint now) {
  const auto deferred = deferred_.extract({nodeid, requester});
  return deferred && now < deferred.mapped().expires ? deferred.mapped().error : 0;
}

}  // namespace rpcrdma::mount
