// Extended attributes. Values always come from the server, which judges who may see them. All that
// is remembered is that a file has none, since some programs ask that of every file.

#include "client/fs/file_system.hpp"

namespace rpcrdma::client {

AsyncResult<std::string> FileSystem::get_xattr(const Caller& caller, Inode& inode,
                                               std::string_view name) {
  auto value = co_await context_.protocol.get_xattr(caller, inode.handle, name);
  if (!value) {
    co_return noted(inode, value.error());
  }
  co_return value;
}

AsyncResult<void> FileSystem::set_xattr(const Caller& caller, Inode& inode, std::string_view name,
                                        std::string_view value, XattrMode mode) {
  const auto after = co_await context_.protocol.set_xattr(caller, inode.handle, name, value, mode);
  inode.cache.changed();
  co_return after ? FileResult<void>() : noted(inode, after.error());
}

AsyncResult<void> FileSystem::remove_xattr(const Caller& caller, Inode& inode,
                                           std::string_view name) {
  const auto after = co_await context_.protocol.remove_xattr(caller, inode.handle, name);
  inode.cache.changed();
  co_return after ? FileResult<void>() : noted(inode, after.error());
}

bool FileSystem::known_to_lack_xattrs(const Inode& inode) const {
  const mode_t mode = inode.cache.get().mode;
  return !features().xattrs || !(S_ISREG(mode) || S_ISDIR(mode)) ||
         (inode.cache.fresh() && inode.lacks_xattrs == inode.cache.generation());
}

AsyncResult<std::vector<std::string>> FileSystem::list_xattrs(const Caller& caller, Inode& inode) {
  const Generation generation = inode.cache.generation();
  const bool next_change_shows = inode.cache.next_change_is_visible();
  auto names = co_await context_.protocol.list_xattrs(caller, inode.handle);
  const int error = names ? 0 : names.error().number;
  if (error != 0 && error != EOPNOTSUPP && error != EACCES) {
    co_return noted(inode, names.error());
  }
  std::vector<std::string> found = names ? std::move(*names) : std::vector<std::string>();
  // The kernel's list ends each name with a zero, and it refuses the whole if one is empty.
  std::erase_if(found, [](const std::string& name) {
    return name.empty() || name.find('\0') != std::string::npos;
  });
  if (found.empty() && error != EACCES && next_change_shows) {
    inode.lacks_xattrs = generation;
  }
  co_return found;
}

}  // namespace rpcrdma::client
