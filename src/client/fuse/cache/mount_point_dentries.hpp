#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>

#include "client/inode/inode.hpp"

namespace rpcrdma::mount {

/// The kernel's dentries that may be a mount point or lead to one, and the lookup errors that are
/// deferred for them.
///
/// fuse_dentry_revalidate takes any error but ENOMEM and EINTR to mean that the name is gone. The
/// kernel then detaches every mount on or below the dentry, and getcwd(3) breaks there. So when a
/// LOOKUP of such a dentry is refused or times out, we reply with success and no timeouts. The
/// error goes to the same thread's next request for the inode: the GETATTR with which the kernel
/// checks permission.
class MountPointDentries {
 public:
  struct Requester {
    pid_t thread = 0;
    uid_t uid = 0;

    auto operator<=>(const Requester&) const = default;
  };

  /// A deferred error expires, because an O_PATH open makes no further request that would collect
  /// it.
  static constexpr Duration kErrorLifetime = std::chrono::seconds(5);

  explicit MountPointDentries(client::Journal& journal = client::Journal::none()) noexcept
      : journal_(journal) {}

  /// Takes over a predecessor's dentries.
  void inherit();

  /// Replaces any earlier dentry of the inode.
  void note(client::NodeId parent, std::string_view name, client::NodeId nodeid);
  void forget(client::NodeId nodeid);
  void forget(client::NodeId parent, std::string_view name);
  std::optional<client::NodeId> find(client::NodeId parent, std::string_view name) const;

  void defer_error(client::NodeId nodeid, Requester requester, int error, TimePoint now);

  /// Removes and returns the deferred error, or 0 if there is none.
  int take_error(client::NodeId nodeid, Requester requester, TimePoint now);

 private:
  using Name = std::pair<client::NodeId, std::string>;

  struct DeferredError {
    int error = 0;
    TimePoint expires;
  };

  struct Known {
    std::map<Name, client::NodeId>::iterator name;
    client::Record saved;
  };

  client::Journal& journal_;
  std::map<Name, client::NodeId> by_name_;
  std::unordered_map<client::NodeId, Known> by_nodeid_;
  std::map<std::pair<client::NodeId, Requester>, DeferredError> deferred_;
};

}  // namespace rpcrdma::mount
