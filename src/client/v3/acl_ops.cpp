#include "client/v3/acl_ops.hpp"

#include <optional>
#include <utility>

#include "nfs/v3/acl_hints.hpp"

namespace rpcrdma::client::v3 {

AsyncResult<AclsRead> V3AclOps::get_acls(const Caller& caller, const FileHandle& file) {
  return calls_.call<nfs::acl3::Getacl, AclsRead>(
      caller, {to_wire(file), nfs::acl3::kFullMask}, [](auto& results) -> FileResult<AclsRead> {
        std::optional<Acls> acls = from_wire(results.secattr);
        if (!acls) {
          return FileError{EIO};
        }
        return AclsRead{std::move(*acls), from_wire(results.attributes)};
      });
}

AsyncResult<MaybeAttributes> V3AclOps::set_acls(const Caller& caller, const FileHandle& file,
                                                const Attributes& attributes, const Acls& acls) {
  return calls_.call<nfs::acl3::Setacl, MaybeAttributes>(
      caller, {to_wire(file), to_wire(acls, attributes)},
      [](auto& results) { return from_wire(results.attributes); });
}

AsyncResult<std::vector<PlainFile>> V3AclOps::find_plain(const Caller& caller,
                                                         const FileHandle& directory,
                                                         std::span<const std::string> names) {
  static_assert(kMaxPlainFiles == nfs::acl_hints::kMaxNames);
  nfs::acl_hints::FindPlainArguments arguments{.dir = to_wire(directory)};
  for (const std::string& name : names) {
    arguments.names.push_back({name});
  }
  return calls_.call<nfs::acl_hints::FindPlain, std::vector<PlainFile>>(
      caller, std::move(arguments),
      [count = names.size()](auto& results) -> FileResult<std::vector<PlainFile>> {
        std::vector<PlainFile> files;
        for (const nfs::acl_hints::PlainFile& file : results.files) {
          if (file.index >= count) {
            return FileError{EIO};
          }
          files.push_back({file.index, from_wire(file.attributes)});
        }
        return files;
      });
}

}  // namespace rpcrdma::client::v3
