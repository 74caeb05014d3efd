#include "client/rpc/network.hpp"

#include <utility>

#include "client/rpc/mount_steps.hpp"
#include "client/rpc/read_threads.hpp"

namespace rpcrdma::client {
namespace {

class LibraryClient final : public RpcClient {
 public:
  LibraryClient(EventLoop& loop, const Url& server, ClientOptions options)
      : client_(loop, server, std::move(options)) {}

  void connect(Function<void(Result<void>)> on_done) override {
    client_.connect(std::move(on_done));
  }
  CallId call(Call call, ReplyHandler on_reply) override {
    return client_.call(std::move(call), std::move(on_reply));
  }
  void cancel(CallId id) override { client_.cancel(id); }
  void reconnect() override { client_.reconnect(); }
  void serve(Program program) override { client_.serve(std::move(program)); }
  ClientStatus status() const override { return client_.status(); }

 private:
  Client client_;
};

}  // namespace

RpcEnvironment RpcEnvironment::real(EventLoop& loop, std::size_t read_threads) {
  const auto make_client = [&loop, read_threads](
                               const Url& server,
                               ClientOptions options) -> std::unique_ptr<RpcClient> {
    ClientOptions for_threads = one_path_like(options);
    for_threads.logger = nullptr;
    auto main = std::make_unique<LibraryClient>(loop, server, std::move(options));
    if (read_threads == 0) {
      return main;
    }
    return std::make_unique<ReadThreads>(loop, std::move(main), std::move(for_threads),
                                         read_threads);
  };
  return {loop, make_client};
}

}  // namespace rpcrdma::client
