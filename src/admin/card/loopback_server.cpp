#include "admin/card/loopback_server.hpp"

#include <cerrno>

#include "admin/probe/program.hpp"
#include "nfs/v3/procedures.hpp"

namespace rpcrdma::diagnosis {

Result<std::unique_ptr<LoopbackServer>> LoopbackServer::start(const Url& local,
                                                              ServerOptions options) {
  Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
  if (!loop) {
    return loop.error();
  }
  std::unique_ptr<LoopbackServer> self(new LoopbackServer(std::move(*loop), std::move(options)));
  self->server_.serve({.number = nfs::v3::Null::kProgram, .version = nfs::v3::Null::kVersion});
  self->server_.serve(
      probe::make_program([own = Address::parse(local.host, 0)](const Address& peer) {
        return peer.with_port(0) == own;
      }));
  const Result<ListenerStatus> listener = self->server_.listen(local);
  if (!listener) {
    return listener.error();
  }
  if (!listener->listening) {
    return Error{ErrorCode::no_device, ENODEV, listener->problem};
  }
  self->url_ = listener->url;
  Result<BackgroundJob> thread =
      BackgroundJob::start("card-server", [&served = *self->loop_] { served.run(); });
  if (!thread) {
    return thread.error();
  }
  self->thread_ = std::move(*thread);
  return self;
}

}  // namespace rpcrdma::diagnosis
