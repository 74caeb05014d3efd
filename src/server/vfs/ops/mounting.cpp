// The walk from an export's root to the directory that a client mounts.

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "server/vfs/store_state.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

/// A mount is no user's act, so it passes a directory if any identity that its host may claim
/// could. The owner, the group, each one that the ACL names and a stranger stand for all of those.
bool is_open_to_host(const Target& directory) {
  constexpr std::uint32_t kStranger = 65534;
  const Attributes& attributes = directory.node.attributes;
  std::vector<Credentials> claims{{0, 0},
                                  {attributes.uid, attributes.gid},
                                  {kStranger, attributes.gid},
                                  {kStranger, kStranger}};
  const Outcome<Acl> acl = read_acl(directory.node, kAccessAclName);
  for (const AclEntry& entry : acl ? *acl : Acl()) {
    if (entry.tag == AclTag::user) {
      claims.push_back({entry.id, kStranger});
    } else if (entry.tag == AclTag::group) {
      claims.push_back({kStranger, entry.id});
    }
  }
  return std::ranges::any_of(claims, [&](const Credentials& claimed) {
    const ActingAs acting(directory.options.squash(claimed));
    return acting.succeeded() && directory.node.permits(X_OK);
  });
}

}  // namespace

Outcome<Handle> FileStore::mount(const Caller& caller, std::string_view path) {
  const auto grant = state_->exports.admit(caller, path);
  if (!grant) {
    return grant.error();
  }
  auto file = state_->publish_root(*grant->volume);
  const Caller host = caller.host();
  for (const std::filesystem::path& step : std::filesystem::path(grant->rest)) {
    const auto directory =
        file ? state_->reach_directory(host, file->handle, Intent::look) : file.error();
    if (!directory) {
      return directory.error();
    }
    if (!is_open_to_host(*directory)) {
      state_->refusals.write(caller.peer, "closed_directory",
                             fmt::format("cannot mount {}: no user of that host may search {}; "
                                         "open it, or export the directory itself",
                                         normal_path(path), directory->node.path()));
      return Errno{EACCES};
    }
    const auto name = checked_name(step.native());
    const auto next = name ? directory->node.child(*name) : name.error();
    if (next && next->is_directory()) {
      file = state_->publish(directory->volume, directory->node, *name, *next);
    } else if (!next && next.error().number == EXDEV) {
      file = state_->cross_down(host, *directory, *name);
    } else {
      const Errno why = next ? Errno{ENOTDIR} : next.error();
      state_->refusals.write(
          caller.peer, "no_folder",
          fmt::format("cannot mount {}: {}; name a directory, through no symlink",
                      normal_path(path), describe_errno(why.number)));
      return why;
    }
  }
  if (!file) {
    return file.error();
  }
  return std::move(file->handle);
}

}  // namespace rpcrdma::storage
