// Extended attributes. Values always come from the server, which judges who may see them. All that
// is remembered is that a file has none, since some programs ask that of every file.

#include "client/fs/file_system.hpp"

namespace rpcrdma::client {

Pending<std::string> FileSystem::get_xattr(const Caller& caller, Node& node,
                                           std::string_view name) {
  auto value = co_await context_.protocol.get_xattr(caller, node.handle, name);
  if (!value) {
    co_return noted(node, value.error());
  }
  co_return value;
}

Pending<void> FileSystem::set_xattr(const Caller& caller, Node& node, std::string_view name,
                                    std::string_view value, XattrMode mode) {
  const auto after = co_await context_.protocol.set_xattr(caller, node.handle, name, value, mode);
  node.cache.changed();
  co_return after ? Outcome<void>() : noted(node, after.error());
}

Pending<void> FileSystem::remove_xattr(const Caller& caller, Node& node, std::string_view name) {
  const auto after = co_await context_.protocol.remove_xattr(caller, node.handle, name);
  node.cache.changed();
  co_return after ? Outcome<void>() : noted(node, after.error());
}

bool FileSystem::known_to_lack_xattrs(const Node& node) const {
  const mode_t mode = node.cache.get().mode;
  return !features().xattrs || !(S_ISREG(mode) || S_ISDIR(mode)) ||
         (node.cache.fresh() && node.lacks_xattrs == node.cache.generation());
}

Pending<std::vector<std::string>> FileSystem::list_xattrs(const Caller& caller, Node& node) {
  const Generation generation = node.cache.generation();
  const bool next_change_shows = node.cache.has_settled();
  auto names = co_await context_.protocol.list_xattrs(caller, node.handle);
  const int error = names ? 0 : names.error().number;
  if (error != 0 && error != EOPNOTSUPP && error != EACCES) {
    co_return noted(node, names.error());
  }
  std::vector<std::string> found = names ? std::move(*names) : std::vector<std::string>();
  // The kernel's list ends each name with a zero, and it refuses the whole if one is empty.
  std::erase_if(found, [](const std::string& name) {
    return name.empty() || name.find('\0') != std::string::npos;
  });
  if (found.empty() && error != EACCES && next_change_shows) {
    node.lacks_xattrs = generation;
  }
  co_return found;
}

}  // namespace rpcrdma::client
