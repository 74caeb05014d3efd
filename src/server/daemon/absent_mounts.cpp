#include "server/daemon/absent_mounts.hpp"

#include <mntent.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <iterator>
#include <memory>
#include <set>

#include "server/exports/table/exports.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

std::set<std::string> mount_points_in(const char* table) {
  std::set<std::string> points;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(::setmntent(table, "re"), ::endmntent);
  std::array<char, std::size_t{4} * PATH_MAX> line{};
  for (mntent entry{}; file && ::getmntent_r(file.get(), &entry, line.data(),
                                             static_cast<int>(line.size())) != nullptr;) {
    if (entry.mnt_dir[0] == '/') {
      points.insert(storage::normal_path(entry.mnt_dir));
    }
  }
  return points;
}

}  // namespace

std::vector<std::string> absent_mounts() {
  std::vector<std::string> absent;
  std::ranges::set_difference(mount_points_in("/etc/fstab"), mount_points_in("/proc/self/mounts"),
                              std::back_inserter(absent));
  return absent;
}

}  // namespace rpcrdma::rpcrdmad
