#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/core/types.hpp"

namespace rpcrdma::client {

/// Extended attributes of the `user.` namespace (RFC 8276), named without that prefix. A missing
/// attribute gives ENODATA. This base class is for a protocol without Features::xattrs: each call
/// fails with EOPNOTSUPP.
class XattrOps {
 public:
  virtual ~XattrOps() = default;

  virtual AsyncResult<std::string> get_xattr(const Caller& caller, const FileHandle& file,
                                             std::string_view name);
  virtual AsyncResult<std::vector<std::string>> list_xattrs(const Caller& caller,
                                                            const FileHandle& file);
  virtual AsyncResult<MaybeAttributes> set_xattr(const Caller& caller, const FileHandle& file,
                                                 std::string_view name, std::string_view value,
                                                 XattrMode mode);
  virtual AsyncResult<MaybeAttributes> remove_xattr(const Caller& caller, const FileHandle& file,
                                                    std::string_view name);
};

}  // namespace rpcrdma::client
