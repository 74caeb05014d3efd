#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>

#include "client/inode/inode.hpp"

namespace rpcrdma::mount {

/// The names under which the kernel holds what may be a mount point or lead to one, and the errors
/// that are owed for them.
///
/// fuse_dentry_revalidate takes any error but ENOMEM and EINTR to mean that the name is gone. That
/// detaches every mount on or below it, and breaks getcwd(3) there. So a LOOKUP of such a name that
/// is refused or times out succeeds, with nothing cached, and the error goes to the same caller's
/// next request for the node: the GETATTR with which the kernel checks permission.
class MountPointDentries {
 public:
  struct Requester {
    pid_t thread = 0;
    uid_t uid = 0;

    auto operator<=>(const Requester&) const = default;
  };

  /// An O_PATH open makes no further request, so its error is never collected.
  static constexpr Duration kErrorLifetime = std::chrono::seconds(5);

  /// This replaces any earlier name of the node.
  void note(client::NodeId parent, std::string_view name, client::NodeId nodeid);
  void forget(client::NodeId nodeid);
  void forget(client::NodeId parent, std::string_view name);
  std::optional<client::NodeId> find(client::NodeId parent, std::string_view name) const;

  void defer_error(client::NodeId nodeid, Requester requester, int error, TimePoint now);

  /// Zero if none is owed. It is given once.
  int take_error(client::NodeId nodeid, Requester requester, TimePoint now);

 private:
  using Name = std::pair<client::NodeId, std::string>;

  struct DeferredError {
    int error = 0;
    TimePoint expires;
  };

  std::map<Name, client::NodeId> by_name_;
  std::unordered_map<client::NodeId, std::map<Name, client::NodeId>::iterator> by_nodeid_;
  std::map<std::pair<client::NodeId, Requester>, DeferredError> deferred_;
};

}  // namespace rpcrdma::mount
