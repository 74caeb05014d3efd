#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/protocol/xattr_ops.hpp"
#include "client/v4/ops/compound_runner.hpp"
#include "client/v4/ops/message_sizes.hpp"

namespace rpcrdma::client::v4 {

/// GETXATTR, LISTXATTRS, SETXATTR and REMOVEXATTR (RFC 8276).
class V4XattrOps final : public XattrOps {
 public:
  V4XattrOps(CompoundRunner& calls, MessageSizes& sizes) : calls_(calls), sizes_(sizes) {}

  AsyncResult<std::string> get_xattr(const Caller& caller, const FileHandle& file,
                                     std::string_view name) override;
  AsyncResult<std::vector<std::string>> list_xattrs(const Caller& caller,
                                                    const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_xattr(const Caller& caller, const FileHandle& file,
                                         std::string_view name, std::string_view value,
                                         XattrMode mode) override;
  AsyncResult<MaybeAttributes> remove_xattr(const Caller& caller, const FileHandle& file,
                                            std::string_view name) override;

 private:
  CompoundRunner& calls_;
  MessageSizes& sizes_;
};

}  // namespace rpcrdma::client::v4
