// Empty calls through libtirpc. Its client waits for each reply, so depth comes from threads, each
// with a connection of its own.

#include <rpc/rpc.h>

#include <atomic>
#include <thread>
#include <vector>

#include "load.hpp"
#include "sockets.hpp"

namespace rpcrdma::comparison {
namespace {

constexpr rpcprog_t kTirpcProgram = 0x20004d54;

bool_t code_nothing(XDR* /*stream*/, ...) { return TRUE; }  // NOLINT(cert-dcl50-cpp): xdrproc_t

void answer_nothing(svc_req* /*request*/, SVCXPRT* transport) {
  svc_sendreply(transport, code_nothing, nullptr);
}

CLIENT* open_tirpc_client(const std::string& port) {
  sockaddr_in address = loopback_address(port);
  const netbuf server{sizeof address, sizeof address, &address};
  CLIENT* client = clnt_vc_create(connect_to(port), &server, kTirpcProgram, 1, 0, 0);
  if (client == nullptr) {
    die("cannot make a libtirpc client");
  }
  return client;
}

}  // namespace

void serve_tirpc(Arguments arguments) {
  SVCXPRT* transport = svc_vc_create(listen_on(arguments[0]), 0, 0);
  if (transport == nullptr || svc_reg(transport, kTirpcProgram, 1, answer_nothing, nullptr) == 0) {
    die("cannot make a libtirpc server");
  }
  say_ready();
  svc_run();
}

void load_tirpc(Arguments arguments) {
  std::vector<CLIENT*> clients(std::stoul(arguments[1]));
  for (CLIENT*& client : clients) {
    client = open_tirpc_client(arguments[0]);
  }
  std::atomic<std::uint64_t> total = 0;
  const Trial trial(arguments[2]);
  const auto keep_calling = [&](CLIENT* client) {
    std::uint64_t done = 0;
    for (; !trial.is_over(); ++done) {
      if (clnt_call(client, 0, code_nothing, nullptr, code_nothing, nullptr, (timeval{30, 0})) !=
          RPC_SUCCESS) {
        die("a libtirpc call failed");
      }
    }
    total += done;
  };
  std::vector<std::jthread> threads;
  threads.reserve(clients.size());
  for (CLIENT* client : clients) {
    threads.emplace_back(keep_calling, client);
  }
  threads.clear();
  trial.report(total);
}

}  // namespace rpcrdma::comparison
