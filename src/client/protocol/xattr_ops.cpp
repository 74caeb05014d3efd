#include "client/protocol/xattr_ops.hpp"

#include "client/protocol/defaults.hpp"

namespace rpcrdma::client {

AsyncResult<std::string> XattrOps::get_xattr(const Caller& /*caller*/, const FileHandle& /*file*/,
                                             std::string_view /*name*/) {
  return not_supported<std::string>();
}

AsyncResult<std::vector<std::string>> XattrOps::list_xattrs(const Caller& /*caller*/,
                                                            const FileHandle& /*file*/) {
  return not_supported<std::vector<std::string>>();
}

AsyncResult<MaybeAttributes> XattrOps::set_xattr(const Caller& /*caller*/,
                                                 const FileHandle& /*file*/,
                                                 std::string_view /*name*/,
                                                 std::string_view /*value*/, XattrMode /*mode*/) {
  return not_supported<MaybeAttributes>();
}

AsyncResult<MaybeAttributes> XattrOps::remove_xattr(const Caller& /*caller*/,
                                                    const FileHandle& /*file*/,
                                                    std::string_view /*name*/) {
  return not_supported<MaybeAttributes>();
}

}  // namespace rpcrdma::client
