// The walk from an export's root to the directory that a client mounts.

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "server/vfs/store_state.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

/// A mount is made for a host, so it may pass a directory if any identity that the host may claim
/// could. It is enough to try root, the owner, the group, each id in the ACL, and one other user.
bool is_open_to_host(const VerifiedHandle& directory) {
  constexpr std::uint32_t kOtherId = 65534;
  const FileStat& attributes = directory.inode.attributes;
  std::vector<Credentials> claims{
      {0, 0}, {attributes.uid, attributes.gid}, {kOtherId, attributes.gid}, {kOtherId, kOtherId}};
  const ErrnoOr<Acl> acl = read_acl(directory.inode, kAccessAclName);
  for (const AclEntry& entry : acl ? *acl : Acl()) {
    if (entry.tag == AclTag::user) {
      claims.push_back({entry.id, kOtherId});
    } else if (entry.tag == AclTag::group) {
      claims.push_back({kOtherId, entry.id});
    }
  }
  return std::ranges::any_of(claims, [&](const Credentials& claimed) {
    const ActingAs acting(directory.options.squash(claimed));
    return acting.succeeded() && directory.inode.permits(X_OK);
  });
}

}  // namespace

ErrnoOr<Handle> FileStore::mount(const NfsCaller& caller, std::string_view path) {
  resume_own_identity();
  const auto grant = state_->exports.admit(caller, path);
  if (!grant) {
    return grant.error();
  }
  auto file = state_->compose_root_handle(*grant->exp);
  const NfsCaller host = caller.host();
  for (const std::filesystem::path& step : std::filesystem::path(grant->rest)) {
    const auto directory =
        file ? state_->verify_directory(host, file->handle, Intent::read) : file.error();
    if (!directory) {
      return directory.error();
    }
    if (!is_open_to_host(*directory)) {
      state_->refusals.write(caller.peer, "closed_directory",
                             fmt::format("cannot mount {}: no user of that host may search {}; "
                                         "open it, or export the directory itself",
                                         normal_path(path), directory->inode.path()));
      return Errno{EACCES};
    }
    const auto name = checked_name(step.native());
    const auto next = name ? directory->inode.child(*name) : name.error();
    if (next && next->is_directory()) {
      file = state_->compose_handle(directory->exp, directory->inode, *name, *next);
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
