// Extended attributes, of which version 3 has only the two that hold POSIX ACLs.
//
// FUSE_POSIX_ACL stays off. With it the kernel would judge access itself, and know nothing of
// squashing or of the groups that the server looks up.

#include <linux/xattr.h>

#include <optional>
#include <string>
#include <string_view>

#include "mount/operations.hpp"
#include "mount/request.hpp"

namespace rpcrdma::mount {
namespace {

using client::AclKind;

std::string_view xattr_name(AclKind kind) {
  return kind == AclKind::access ? XATTR_NAME_POSIX_ACL_ACCESS : XATTR_NAME_POSIX_ACL_DEFAULT;
}

/// Replies itself if the name is any other. ENOSYS would stop the kernel from ever asking again.
std::optional<AclKind> acl_named(fuse_req_t raw, std::string_view name) {
  for (const AclKind kind : {AclKind::access, AclKind::defaults}) {
    if (name == xattr_name(kind)) {
      return kind;
    }
  }
  fuse_reply_err(raw, EOPNOTSUPP);
  return std::nullopt;
}

/// A capacity of zero asks only for the size.
void reply_value(Request& request, std::string_view value, std::size_t capacity) {
  if (capacity == 0) {
    fuse_reply_xattr(request.finish(), value.size());
  } else if (value.size() > capacity) {
    request.reply_error(ERANGE);
  } else {
    fuse_reply_buf(request.finish(), value.data(), value.size());
  }
}

Pending<client::Acls> acls_of(Request& request) {
  if (std::optional<client::Acls> cached = request.files().cached_acls(*request.node)) {
    co_return std::move(*cached);
  }
  const client::Caller caller = request.caller();
  co_return co_await request.files().get_acls(caller, *request.node);
}

Async<void> get_acl(Request request, AclKind kind, std::size_t capacity) {
  const auto acls = co_await acls_of(request);
  if (!acls) {
    request.reply_status(acls);
  } else if (acls->of(kind).empty()) {
    request.reply_error(ENODATA);
  } else {
    reply_value(request, client::acl_to_xattr(acls->of(kind)), capacity);
  }
}

Async<void> list_acls(Request request, std::size_t capacity) {
  const auto acls = co_await acls_of(request);
  if (!acls && acls.error().number != EOPNOTSUPP) {
    co_return request.reply_status(acls);
  }
  std::string names;
  for (const AclKind kind : {AclKind::access, AclKind::defaults}) {
    if (acls && !acls->of(kind).empty()) {
      names.append(xattr_name(kind)).push_back('\0');
    }
  }
  reply_value(request, names, capacity);
}

Async<void> set_acl(Request request, AclKind kind, std::optional<client::Acl> acl) {
  if (!acl) {
    co_return request.reply_error(EINVAL);
  }
  const client::Caller caller = request.caller();
  const auto outcome = co_await request.files().set_acl(caller, *request.node, kind, *acl);
  request.expire_attributes();  // The mode follows the ACL.
  request.reply_status(outcome);
}

}  // namespace

void add_acl_operations(fuse_lowlevel_ops& operations) {
  operations.getxattr = [](fuse_req_t raw, fuse_ino_t id, const char* name, std::size_t size) {
    if (const auto kind = acl_named(raw, name)) {
      start(raw, id, get_acl, *kind, size);
    }
  };
  operations.listxattr = [](fuse_req_t raw, fuse_ino_t id, std::size_t size) {
    start(raw, id, list_acls, size);
  };
  operations.setxattr = [](fuse_req_t raw, fuse_ino_t id, const char* name, const char* value,
                           std::size_t size, int /*flags*/) {
    if (const auto kind = acl_named(raw, name)) {
      start(raw, id, set_acl, *kind,
            size == 0 ? client::Acl() : client::acl_from_xattr({value, size}));
    }
  };
  operations.removexattr = [](fuse_req_t raw, fuse_ino_t id, const char* name) {
    if (const auto kind = acl_named(raw, name)) {
      start(raw, id, set_acl, *kind, client::Acl());
    }
  };
}

}  // namespace rpcrdma::mount
