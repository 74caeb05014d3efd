#include "client/inode/inode_queries.hpp"

namespace rpcrdma::client {

AsyncResult<std::string> InodeQueries::read_link(const Caller& caller, Inode& link) {
  auto target = co_await metadata_ops_.read_link(caller, link.handle);
  if (!target) {
    co_return stale_handles_.note_error(link, target.error());
  }
  if (target->find('\0') != std::string::npos) {
    co_return FileError{EIO};
  }
  co_return target;
}

AsyncResult<Space> InodeQueries::space(const Caller& caller, Inode& inode) {
  const FileResult<Space> space = co_await metadata_ops_.space(caller, inode.handle);
  co_return space ? space : stale_handles_.note_error(inode, space.error());
}

}  // namespace rpcrdma::client
