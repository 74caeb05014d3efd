#include "client/inode/xattr_client.hpp"

#include <sys/stat.h>

#include <utility>

namespace rpcrdma::client {

AsyncResult<std::string> XattrClient::get(const Caller& caller, Inode& inode,
                                          std::string_view name) {
  const FileResult<void> sent = co_await inode.send_deferred_change(caller.interruption);
  if (!sent) {
    co_return sent.error();
  }
  auto value = co_await xattr_ops_.get_xattr(caller, inode.handle, name);
  if (!value) {
    co_return stale_handles_.note_error(inode, value.error());
  }
  co_return value;
}

AsyncResult<void> XattrClient::set(const Caller& caller, Inode& inode, std::string_view name,
                                   std::string_view value, XattrMode mode) {
  const FileResult<void> sent = co_await inode.send_deferred_change(caller.interruption);
  if (!sent) {
    co_return sent.error();
  }
  const auto after = co_await xattr_ops_.set_xattr(caller, inode.handle, name, value, mode);
  inode.cache.changed();
  co_return after ? FileResult<void>() : stale_handles_.note_error(inode, after.error());
}

AsyncResult<void> XattrClient::remove(const Caller& caller, Inode& inode, std::string_view name) {
  const FileResult<void> sent = co_await inode.send_deferred_change(caller.interruption);
  if (!sent) {
    co_return sent.error();
  }
  const auto after = co_await xattr_ops_.remove_xattr(caller, inode.handle, name);
  inode.cache.changed();
  co_return after ? FileResult<void>() : stale_handles_.note_error(inode, after.error());
}

AsyncResult<std::vector<std::string>> XattrClient::list(const Caller& caller, Inode& inode) {
  const Generation generation = inode.cache.generation();
  const bool next_change_shows = inode.cache.next_change_is_visible();
  auto names = co_await xattr_ops_.list_xattrs(caller, inode.handle);
  const int error = names ? 0 : names.error().number;
  if (error != 0 && error != EOPNOTSUPP && error != EACCES) {
    co_return stale_handles_.note_error(inode, names.error());
  }
  std::vector<std::string> found = names ? std::move(*names) : std::vector<std::string>();
  // The kernel's list ends each name with a zero byte, and the kernel rejects the whole list if a
  // name is empty.
  std::erase_if(found, [](const std::string& name) {
    return name.empty() || name.find('\0') != std::string::npos;
  });
  if (found.empty() && error != EACCES && next_change_shows) {
    inode.lacks_xattrs = generation;
  }
  co_return found;
}

bool XattrClient::known_to_have_none(const Inode& inode) const {
  const mode_t mode = inode.cache.get().mode;
  return !context_.server.features().xattrs || !(S_ISREG(mode) || S_ISDIR(mode)) ||
         (inode.cache.fresh() && inode.lacks_xattrs == inode.cache.generation());
}

}  // namespace rpcrdma::client
