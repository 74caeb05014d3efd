#include "client/helper/utab.hpp"

#include <libmount.h>

#include <memory>

namespace rpcrdma::mount {
namespace {

template <typename Object>
using LibmountPtr = std::unique_ptr<Object, void (*)(Object*)>;

/// Adds `line` to utab. If `line` is null, removes the newest entry for `mount_point`.
void update_utab(const char* mount_point, libmnt_fs* line) {
  const LibmountPtr<libmnt_update> update(mnt_new_update(), mnt_free_update);
  if (update && mnt_update_set_fs(update.get(), 0, mount_point, line) == 0) {
    mnt_update_table(update.get(), nullptr);
  }
}

}  // namespace

bool fstab_calls_it_local(const std::string& mount_point) {
  const LibmountPtr<libmnt_table> fstab(mnt_new_table(), mnt_unref_table);
  if (!fstab || mnt_table_parse_fstab(fstab.get(), nullptr) != 0) {
    return false;
  }
  libmnt_fs* line = mnt_table_find_target(fstab.get(), mount_point.c_str(), MNT_ITER_FORWARD);
  return line != nullptr && mnt_fs_get_option(line, "_netdev", nullptr, nullptr) != 0;
}

void add_utab_entry(const std::string& source, const std::string& mount_point, bool needs_network) {
  // Without `helper=`, umount(8) goes by statfs(2), which says only that this is FUSE.
  const char* options = needs_network ? "helper=fuse.rpcrdma,_netdev" : "helper=fuse.rpcrdma";
  const LibmountPtr<libmnt_fs> line(mnt_new_fs(), mnt_unref_fs);
  if (line && mnt_fs_set_source(line.get(), source.c_str()) == 0 &&
      mnt_fs_set_target(line.get(), mount_point.c_str()) == 0 &&
      mnt_fs_set_options(line.get(), options) == 0) {
    update_utab(nullptr, line.get());
  }
}

void remove_utab_entry(const std::string& mount_point) {
  update_utab(mount_point.c_str(), nullptr);
}

}  // namespace rpcrdma::mount
