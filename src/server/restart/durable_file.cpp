#include "server/restart/durable_file.hpp"

#include <fcntl.h>

#include <cstdio>

#include "support/unique_fd.hpp"

namespace rpcrdma::storage {

ErrnoOr<void> replace_file(int directory, const std::string& name, std::string_view bytes) {
  const std::string draft = name + ".new";
  ::unlinkat(directory, draft.c_str(), 0);
  const UniqueFd file(
      ::openat(directory, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) {
    return last_errno();
  }
  const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
  if (written != std::ssize(bytes)) {
    return written < 0 ? last_errno() : Errno{ENOSPC};
  }
  if (::fsync(file.get()) != 0) {
    return last_errno();
  }
  return checked(::renameat(directory, draft.c_str(), directory, name.c_str()));
}

ErrnoOr<void> replace_file_durably(int directory, const std::string& name, std::string_view bytes) {
  const ErrnoOr<void> replaced = replace_file(directory, name, bytes);
  return replaced ? checked(::fsync(directory)) : replaced;
}

}  // namespace rpcrdma::storage
