#pragma once

#include <span>
#include <string>
#include <vector>

#include "client/protocol/acl_ops.hpp"

namespace rpcrdma::client::v4 {

/// POSIX ACLs on an NFSv4 mount. NFSv4 cannot carry them, so the calls go to NFSv3's side programs,
/// if the server accepts NFSv4 filehandles there.
class V4AclOps final : public AclOps {
 public:
  V4AclOps(AclOps& v3_acl_ops, bool has_side_programs)
      : v3_acl_ops_(v3_acl_ops), has_side_programs_(has_side_programs) {}

  AsyncResult<AclsRead> get_acls(const Caller& caller, const FileHandle& file) override;
  AsyncResult<MaybeAttributes> set_acls(const Caller& caller, const FileHandle& file,
                                        const Attributes& attributes, const Acls& acls) override;
  AsyncResult<std::vector<PlainFile>> find_plain(const Caller& caller, const FileHandle& directory,
                                                 std::span<const std::string> names) override;

 private:
  bool suits_side_programs(const FileHandle& file) const;

  AclOps& v3_acl_ops_;
  bool has_side_programs_;
};

}  // namespace rpcrdma::client::v4
