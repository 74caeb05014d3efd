// Extended attributes: the two that hold POSIX ACLs, and those of the `user.` namespace. Any other
// is refused here, so the kernel's questions about `security.` ones cost no call.

#include <sys/xattr.h>
// The kernel's header must follow the C library's, or the two clash.
#include <linux/xattr.h>

#include <optional>
#include <string>
#include <string_view>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

using nfs::AclKind;

std::string_view xattr_name(AclKind kind) {
  return kind == AclKind::access ? XATTR_NAME_POSIX_ACL_ACCESS : XATTR_NAME_POSIX_ACL_DEFAULT;
}

/// For any other name, replies with EOPNOTSUPP. ENOSYS would stop the kernel from ever asking
/// again.
std::optional<AclKind> acl_named(Incoming& incoming) {
  for (const AclKind kind : {AclKind::access, AclKind::defaults}) {
    if (incoming.request.name == xattr_name(kind)) {
      return kind;
    }
  }
  incoming.responder.error(EOPNOTSUPP);
  return std::nullopt;
}

/// What follows `user.`, if the name begins so and the server keeps such attributes.
std::optional<std::string> user_name(const Incoming& incoming) {
  const std::string_view name = incoming.request.name;
  if (!name.starts_with(XATTR_USER_PREFIX) ||
      !incoming.mount.files.context.server.features().xattrs) {
    return std::nullopt;
  }
  return std::string(name.substr(XATTR_USER_PREFIX_LEN));
}

/// A capacity of zero asks only for the size.
void reply_value(FuseRequest& request, std::string_view value, std::size_t capacity) {
  if (capacity == 0) {
    request.finish().send(fuse_getxattr_out{.size = static_cast<std::uint32_t>(value.size())});
  } else if (value.size() > capacity) {
    request.reply_error(ERANGE);
  } else {
    request.finish().bytes(std::as_bytes(std::span(value)));
  }
}

AsyncResult<nfs::Acls> acls_of(FuseRequest& request) {
  if (std::optional<nfs::Acls> cached = request.files().acls.get_cached(*request.inode)) {
    co_return std::move(*cached);
  }
  const client::Caller caller = request.caller();
  co_return co_await request.files().acls.get(caller, *request.inode);
}

/// With `default_permissions`, the kernel reads the ACL to check access, and caches it.
Async<void> get_acl(FuseRequest request, AclKind kind, std::size_t capacity) {
  const client::KnownAcls* const known = request.inode->cache.acls();
  const bool is_ours = request.mount.kernel.is_own_thread(request.thread());
  // After EAGAIN the kernel goes by the mode.
  client::FileResult<nfs::Acls> acls = client::FileError{EAGAIN};
  if (is_ours && known != nullptr && known->lists) {
    acls = *known->lists;
  } else if (!is_ours || request.inode->is_directory()) {
    acls = co_await acls_of(request);
  }
  // On ESTALE, let the kernel's check go by the mode. The request that follows it finds out that
  // the file has gone.
  if (const int error = acls ? 0 : acls.error().number;
      request.files().context.settings.kernel_checks_access &&
      (error == EOPNOTSUPP || error == ESTALE)) {
    acls = nfs::Acls();
  }
  if (!acls) {
    request.reply_status(acls);
  } else if (acls->of(kind).empty()) {
    request.reply_error(ENODATA);
  } else {
    reply_value(request, nfs::acl_to_xattr(acls->of(kind)), capacity);
  }
}

Async<void> list_xattrs(FuseRequest request, std::size_t capacity) {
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
  if (!request.files().xattrs.known_to_have_none(*request.inode)) {
    const client::Caller caller = request.caller();
    const auto listed = co_await request.files().xattrs.list(caller, *request.inode);
    if (!listed) {
      co_return request.reply_status(listed);
    }
    for (const std::string& name : *listed) {
      names.append(XATTR_USER_PREFIX).append(name).push_back('\0');
    }
  }
  reply_value(request, names, capacity);
}

Async<void> get_xattr(FuseRequest request, std::string name, std::size_t capacity) {
  const client::Caller caller = request.caller();
  const auto value = co_await request.files().xattrs.get(caller, *request.inode, name);
  if (!value) {
    co_return request.reply_status(value);
  }
  reply_value(request, *value, capacity);
}

Async<void> set_xattr(FuseRequest request, std::string name, std::string value,
                      std::uint32_t flags) {
  using client::XattrMode;
  const XattrMode mode = (flags & XATTR_CREATE) != 0    ? XattrMode::create
                         : (flags & XATTR_REPLACE) != 0 ? XattrMode::replace
                                                        : XattrMode::either;
  const client::FileResult<bool> done = co_await request.is_done();
  if (!done || *done) {
    co_return request.reply_status(done);
  }
  const client::Caller caller = request.once(request.caller());
  const auto outcome =
      co_await request.files().xattrs.set(caller, *request.inode, name, value, mode);
  request.reply_status(outcome);
}

Async<void> remove_xattr(FuseRequest request, std::string name) {
  const client::FileResult<bool> done = co_await request.is_done();
  if (!done || *done) {
    co_return request.reply_status(done);
  }
  const client::Caller caller = request.once(request.caller());
  const auto outcome = co_await request.files().xattrs.remove(caller, *request.inode, name);
  request.reply_status(outcome);
}

Async<void> set_acl(FuseRequest request, AclKind kind, std::optional<nfs::Acl> acl) {
  if (!acl) {
    co_return request.reply_error(EINVAL);
  }
  const client::Caller caller = request.caller();
  const auto outcome =
      co_await request.files().attribute_writer.set_acl(caller, *request.inode, kind, *acl);
  request.expire_attributes();  // The mode follows the ACL.
  request.reply_status(outcome);
}

}  // namespace

void add_xattr_operations(Handlers& handlers) {
  handlers[FUSE_GETXATTR] = [](Incoming& incoming) {
    const std::size_t size = incoming.arguments<fuse_getxattr_in>().size;
    if (const auto own = user_name(incoming)) {
      start(incoming, get_xattr, *own, size);
    } else if (const auto kind = acl_named(incoming)) {
      start(incoming, get_acl, *kind, size);
    }
  };
  handlers[FUSE_LISTXATTR] = [](Incoming& incoming) {
    start(incoming, list_xattrs, incoming.arguments<fuse_getxattr_in>().size);
  };
  handlers[FUSE_SETXATTR] = [](Incoming& incoming) {
    const ByteView data = incoming.request.data;
    const std::string_view value(reinterpret_cast<const char*>(data.data()), data.size());
    if (const auto own = user_name(incoming)) {
      start(incoming, set_xattr, *own, std::string(value),
            incoming.arguments<fuse_setxattr_in>().flags);
    } else if (const auto kind = acl_named(incoming)) {
      start(incoming, set_acl, *kind, value.empty() ? nfs::Acl() : nfs::acl_from_xattr(value));
    }
  };
  handlers[FUSE_REMOVEXATTR] = [](Incoming& incoming) {
    if (const auto own = user_name(incoming)) {
      start(incoming, remove_xattr, *own);
    } else if (const auto kind = acl_named(incoming)) {
      start(incoming, set_acl, *kind, nfs::Acl());
    }
  };
}

}  // namespace rpcrdma::mount
