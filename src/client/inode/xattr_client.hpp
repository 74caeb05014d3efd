#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/core/context.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/protocol/xattr_ops.hpp"

namespace rpcrdma::client {

/// Extended attributes of the `user.` namespace, named without that prefix.
///
/// Values always come from the server, which decides who may see them. The only thing cached is
/// that a file has no attributes, since some programs ask that of every file.
class XattrClient {
 public:
  XattrClient(Context& context, XattrOps& xattr_ops, StaleHandles& stale_handles)
      : context_(context), xattr_ops_(xattr_ops), stale_handles_(stale_handles) {}

  AsyncResult<std::string> get(const Caller& caller, Inode& inode, std::string_view name);
  AsyncResult<void> set(const Caller& caller, Inode& inode, std::string_view name,
                        std::string_view value, XattrMode mode);
  AsyncResult<void> remove(const Caller& caller, Inode& inode, std::string_view name);

  /// The list is also empty if the caller may not see it, or if the server has no xattrs.
  AsyncResult<std::vector<std::string>> list(const Caller& caller, Inode& inode);
  bool known_to_have_none(const Inode& inode) const;

 private:
  Context& context_;
  XattrOps& xattr_ops_;
  StaleHandles& stale_handles_;
};

}  // namespace rpcrdma::client
