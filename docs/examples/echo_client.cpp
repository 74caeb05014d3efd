#include <iostream>
#include <rpcrdma/rpcrdma.hpp>

int main(int argc, char** argv) {  // echo_client [URL [TEXT]]
  using namespace rpcrdma;
  const auto loop = *EventLoop::create();
  const Result<Url> url = Url::parse(argc > 1 ? argv[1] : "softrdma://127.0.0.1");
  XdrWriter text;
  text.put_string(argc > 2 ? argv[2] : "hello");
  Call call{.program = 0x20000100, .version = 1, .procedure = 1, .arguments = text.finish()};
  call.deadline = std::chrono::seconds(10);
  const auto reply = url ? Client(*loop, *url).call_and_wait(std::move(call)) : url.error();
  std::cout << (reply ? XdrReader(reply->results).get_string(500) : reply.error().message) << '\n';
  return reply ? 0 : 1;
}
