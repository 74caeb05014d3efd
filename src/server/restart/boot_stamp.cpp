#include "server/restart/boot_stamp.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "server/vfs/bytes.hpp"
#include "server/vfs/inode.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::storage {

std::string this_boot() {
  const auto text = read_whole_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 64);
  return text && text->size() > 1 ? text->substr(0, text->find('\n'))
                                  : fmt::format("{:016x}", random_u64());
}

std::string BootStamp::line() const { return fmt::format("{} {} {}\n", name, version, boot); }

Result<void> BootStamp::check(std::string_view contents) const {
  if (contents.starts_with(line())) {
    return {};
  }
  std::optional<std::uint64_t> found;
  if (const std::string start = fmt::format("{} ", name); contents.starts_with(start)) {
    contents.remove_prefix(start.size());
    found = parse_count(contents.substr(0, contents.find_first_of(" \n")));
  }
  if (found == version) {
    return Error{ErrorCode::system, ESTALE, "is from another machine, or an earlier boot"};
  }
  return Error{ErrorCode::system, EIO, found > version ? "is from a later release" : "is damaged"};
}

}  // namespace rpcrdma::storage
