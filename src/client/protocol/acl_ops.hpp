#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "client/core/types.hpp"

namespace rpcrdma::client {

struct AclsRead {
  Acls acls;
  MaybeAttributes attributes;
};

/// A file that has no ACL of either kind.
struct PlainFile {
  std::size_t index = 0;  ///< Among the names that were asked about.
  Attributes attributes;
};

inline constexpr std::size_t kMaxPlainFiles = 128;

/// POSIX ACLs, by the NFSACL program. Each call fails with EOPNOTSUPP if the server or its file
/// system lacks the support.
class AclOps {
 public:
  virtual ~AclOps() = default;

  virtual AsyncResult<AclsRead> get_acls(const Caller& caller, const FileHandle& file) = 0;
  virtual AsyncResult<MaybeAttributes> set_acls(const Caller& caller, const FileHandle& file,
                                                const Attributes& attributes, const Acls& acls) = 0;

  /// Tells in one call which of the named files have no ACL. Only rpcrdmad answers this.
  virtual AsyncResult<std::vector<PlainFile>> find_plain(const Caller& caller,
                                                         const FileHandle& directory,
                                                         std::span<const std::string> names) = 0;
};

}  // namespace rpcrdma::client
