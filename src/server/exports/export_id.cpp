// Export ids are in every handle, so what goes into one can never change. That is why the source is
// chosen by the type of file system, and not by what the running kernel happens to offer.

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>

#include <array>

#include "server/exports/export_id.hpp"
#include "server/fh/resolver.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::uint32_t kZfsMagic = 0x2fc12fc1;

/// The answer to XFS_IOC_FSGEOMETRY_V1.
struct XfsGeometry {
  std::array<std::uint64_t, 8> sizes;
  std::array<char, 16> uuid;
  std::array<std::uint32_t, 7> features;
};

/// XFS puts its device number in f_fsid, so ask for the UUID.
std::string xfs_identity(const Inode& root) {
  const auto directory = root.reopen(O_RDONLY | O_DIRECTORY);
  XfsGeometry geometry{};
  if (!directory || ::ioctl(directory->get(), _IOR('X', 100, XfsGeometry), &geometry) != 0) {
    return {};
  }
  return {geometry.uuid.begin(), geometry.uuid.end()};
}

std::string statfs_identity(const Inode& root) {
  struct statfs facts{};
  std::string identity;
  if (::fstatfs(root.fd(), &facts) == 0 && (facts.f_fsid.__val[0] | facts.f_fsid.__val[1]) != 0) {
    for (const int half : facts.f_fsid.__val) {
      append_u64(identity, static_cast<std::uint32_t>(half));
    }
  }
  return identity;
}

/// Empty if the file system has no identity that is known to last.
std::string file_system_identity(const Inode& root) {
  switch (file_system_type(root)) {
    case XFS_SUPER_MAGIC:
      return xfs_identity(root);
    case EXT4_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case TMPFS_MAGIC:
    case kZfsMagic:
      return statfs_identity(root);
    default:
      return {};
  }
}

}  // namespace

std::optional<std::uint64_t> lasting_id_of(const Inode& root) {
  std::string identity = file_system_identity(root);
  if (identity.empty()) {
    return std::nullopt;
  }
  // With the generation number, a new directory that reuses the inode is another export.
  append_u64(identity, root.attributes.ino);
  if (const auto id = kernel_file_id(root)) {
    identity += id->bytes;
  }
  return digest("directory " + identity);
}

ExportId export_id_of(const std::string& path, const Inode& root) {
  return lasting_id_of(root).value_or(digest("path " + path));
}

std::uint64_t replica_id_of(const Inode& root) {
  const std::uint32_t type = file_system_type(root);
  std::string identity;
  append_u64(identity, type);
  if (const auto id = has_lasting_handles(type) ? kernel_file_id(root) : std::nullopt) {
    identity += id->bytes;
  }
  return digest(identity);
}

std::uint64_t file_system_id_of(const Inode& root) {
  std::string identity = file_system_identity(root);
  append_u64(identity, file_system_type(root));
  return digest(identity);
}

}  // namespace rpcrdma::storage
