#include <iostream>
#include <rpcrdma/rpcrdma.hpp>

int main(int argc, char** argv) {  // echo_server [URL]
  using namespace rpcrdma;
  Program echo{.number = 0x20000100, .version = 1};
  echo.procedures[1].handler = [](Request request) { request.reply(request.arguments().share()); };

  const auto loop = *EventLoop::create();
  Server server(*loop);
  server.serve(std::move(echo));
  const Result<Url> url = Url::parse(argc > 1 ? argv[1] : "softrdma://127.0.0.1");
  const Result<ListenerStatus> listener = url ? server.listen(*url) : url.error();
  if (!listener) {
    std::cerr << listener.error().message << '\n';
    return 1;
  }
  std::cout << (listener->listening ? "listening" : listener->problem) << '\n' << std::flush;
  loop->run();
}
