// Extended attributes. Only those in `user.` can be reached: the others carry privileges and ACLs.

#include <linux/limits.h>
#include <sys/xattr.h>

#include <algorithm>

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::string_view kUserPrefix = "user.";

ErrnoOr<std::string> full_name(std::string_view name) {
  if (name.size() > XATTR_NAME_MAX - kUserPrefix.size()) {
    return Errno{ENAMETOOLONG};
  }
  if (name.empty() || name.find('\0') != std::string_view::npos) {
    return Errno{EINVAL};
  }
  return std::string(kUserPrefix).append(name);
}

template <typename Change>
ErrnoOr<Wcc> change_xattr(FileStore::State& state, const NfsCaller& caller, HandleView file,
                          std::string_view name, Change change) {
  auto target = state.verify_handle(caller, file, Intent::modify, Use::set_attributes);
  const auto full = target ? full_name(name) : target.error();
  if (!full) {
    return full.error();
  }
  return target->change(
      [&] { return checked(change(target->inode.proc_path().c_str(), full->c_str())); });
}

}  // namespace

ErrnoOr<std::string> FileStore::xattr(const NfsCaller& caller, HandleView file,
                                      std::string_view name) {
  const auto target = state_->verify_handle(caller, file, Intent::read);
  const auto full = target ? full_name(name) : target.error();
  if (!full) {
    return full.error();
  }
  return act_as(target->who, [&] { return target->inode.xattr(full->c_str()); });
}

ErrnoOr<std::vector<std::string>> FileStore::xattr_names(const NfsCaller& caller, HandleView file) {
  const auto target = state_->verify_handle(caller, file, Intent::read);
  if (!target) {
    return target.error();
  }
  const auto all = act_as(target->who, [&] { return target->inode.xattr_names(); });
  if (!all) {
    return all.error();
  }
  std::vector<std::string> names;
  for (std::string_view rest = *all; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find('\0'));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    if (name.starts_with(kUserPrefix)) {
      names.emplace_back(name.substr(kUserPrefix.size()));
    }
  }
  return names;
}

ErrnoOr<Wcc> FileStore::set_xattr(const NfsCaller& caller, HandleView file, std::string_view name,
                                  std::string_view value, XattrMode mode) {
  const int only = mode == XattrMode::create ? XATTR_CREATE : XATTR_REPLACE;
  return change_xattr(*state_, caller, file, name, [&](const char* path, const char* full) {
    return ::setxattr(path, full, value.data(), value.size(), mode == XattrMode::either ? 0 : only);
  });
}

ErrnoOr<Wcc> FileStore::remove_xattr(const NfsCaller& caller, HandleView file,
                                     std::string_view name) {
  return change_xattr(*state_, caller, file, name, ::removexattr);
}

}  // namespace rpcrdma::storage
