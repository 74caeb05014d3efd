#pragma once

#include <span>
#include <string>
#include <vector>

#include "client/protocol/acl_ops.hpp"
#include "client/v3/call_runner.hpp"

namespace rpcrdma::client::v3 {

/// The NFSACL program, and rpcrdmad's program for ACL hints.
class V3AclOps final : public AclOps {
 public:
  explicit V3AclOps(CallRunner& calls) : calls_(calls) {}

  AsyncResult<AclsRead> get_acls(const Caller& caller, const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_acls(const Caller& caller, const FileHandle& file,
                                        const Attributes& attributes, const Acls& acls) override;
  AsyncResult<std::vector<PlainFile>> find_plain(const Caller& caller, const FileHandle& directory,
                                                 std::span<const std::string> names) override;

 private:
  CallRunner& calls_;
};

}  // namespace rpcrdma::client::v3
