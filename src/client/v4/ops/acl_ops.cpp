#include "client/v4/ops/acl_ops.hpp"

#include <cstdint>
#include <limits>

#include "nfs/v3/types.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// Version 3 gives a time outside its years as the first or last second of them.
bool may_be_clamped(const timespec& time) {
  return time.tv_sec == 0 || time.tv_sec == std::numeric_limits<std::uint32_t>::max();
}

}  // namespace

AsyncResult<AclsRead> V4AclOps::get_acls(const Caller& caller, const FileHandle& file) {
  if (!suits_side_programs(file)) {
    co_return FileError{EOPNOTSUPP};
  }
  FileResult<AclsRead> read = co_await v3_acl_ops_.get_acls(caller, file);
  if (read) {
    read->attributes.reset();
  }
  co_return read;
}

AsyncResult<MaybeAttributes> V4AclOps::set_acls(const Caller& caller, const FileHandle& file,
                                                const Attributes& attributes, const Acls& acls) {
  if (!suits_side_programs(file)) {
    co_return FileError{EOPNOTSUPP};
  }
  const auto changed = co_await v3_acl_ops_.set_acls(caller, file, attributes, acls);
  co_return changed ? MaybeAttributes() : changed;
}

/// Only rpcrdmad has this program, and its `change` equals the change attribute that we derive from
/// NFSv3's ctime.
AsyncResult<std::vector<PlainFile>> V4AclOps::find_plain(const Caller& caller,
                                                         const FileHandle& directory,
                                                         std::span<const std::string> names) {
  if (!suits_side_programs(directory)) {
    co_return FileError{EOPNOTSUPP};
  }
  auto files = co_await v3_acl_ops_.find_plain(caller, directory, names);
  if (files) {
    std::erase_if(*files, [](const PlainFile& file) {
      return may_be_clamped(file.attributes.accessed) || may_be_clamped(file.attributes.modified);
    });
  }
  co_return files;
}

bool V4AclOps::suits_side_programs(const FileHandle& file) const {
  return has_side_programs_ && file.size() <= nfs::v3::FileHandle::kCapacity;
}

}  // namespace rpcrdma::client::v4
