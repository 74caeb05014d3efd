#include "client/protocol/open_ops.hpp"

#include "client/protocol/defaults.hpp"

namespace rpcrdma::client {

AsyncResult<Opened> OpenOps::open_checked(const Caller& /*caller*/, const FileHandle& /*file*/,
                                          Rights /*rights*/) {
  return not_supported<Opened>();
}

AsyncResult<OpenedByName> OpenOps::open_by_name(const Caller& /*caller*/,
                                                const FileHandle& /*directory*/,
                                                std::string_view /*name*/, Rights /*rights*/) {
  return not_supported<OpenedByName>();
}

Async<void> close_unused_open(OpenOps& open_ops, Caller caller, FileHandle file) {
  co_await open_ops.close(caller, file);
}

}  // namespace rpcrdma::client
