// Calls as rpcgen's stubs make them: on libtirpc's TCP handles if a port is given, and on ours if a
// URL is. A client waits for each reply, so depth comes from threads, each with its own connection.

#include <rpc/rpc.h>

#include <atomic>
#include <thread>
#include <vector>

#include "load.hpp"
#include "rpcrdma/tirpc.h"
#include "sockets.hpp"

namespace rpcrdma::comparison {
namespace {

constexpr rpcprog_t kTirpcProgram = 0x20004d54;
constexpr rpcproc_t kEchoProcedure = 1;

bool_t code_nothing(XDR* /*stream*/, ...) { return TRUE; }  // NOLINT(cert-dcl50-cpp): xdrproc_t

/// What rpcgen makes of `opaque<>`.
struct Opaque {
  u_int size = 0;
  char* data = nullptr;
};

bool_t xdr_of_opaque(XDR* stream, Opaque* opaque) {
  return xdr_bytes(stream, &opaque->data, &opaque->size, ~0U);
}

xdrproc_t code_opaque() {
  return reinterpret_cast<xdrproc_t>(reinterpret_cast<void (*)()>(xdr_of_opaque));
}

void answer_with_echo(svc_req* request, SVCXPRT* transport) {
  if (request->rq_proc != kEchoProcedure) {
    svc_sendreply(transport, code_nothing, nullptr);
    return;
  }
  Opaque argument;
  if (svc_getargs(transport, code_opaque(), &argument) == 0) {
    die("cannot decode a call");
  }
  svc_sendreply(transport, code_opaque(), &argument);
  svc_freeargs(transport, code_opaque(), &argument);
}

bool is_url(const std::string& place) { return place.find(':') != std::string::npos; }

CLIENT* open_tirpc_client(const std::string& place) {
  CLIENT* client = nullptr;
  if (is_url(place)) {
    client = rpcrdma_clnt_create(place.c_str(), kTirpcProgram, 1);
  } else {
    sockaddr_in address = loopback_address(place);
    const netbuf server{sizeof address, sizeof address, &address};
    client = clnt_vc_create(connect_to(place), &server, kTirpcProgram, 1, 0, 0);
  }
  if (client == nullptr) {
    die("cannot make a libtirpc client");
  }
  return client;
}

}  // namespace

void serve_tirpc(Arguments arguments) {
  SVCXPRT* transport = is_url(arguments[0]) ? rpcrdma_svc_create(arguments[0].c_str())
                                            : svc_vc_create(listen_on(arguments[0]), 0, 0);
  if (transport == nullptr ||
      svc_reg(transport, kTirpcProgram, 1, answer_with_echo, nullptr) == 0) {
    die("cannot make a libtirpc server");
  }
  say_ready();
  svc_run();
}

void load_echo(Arguments arguments) {
  CLIENT* client = open_tirpc_client(arguments[0]);
  std::string data(std::stoul(arguments[1]), 'x');
  Opaque argument{static_cast<u_int>(data.size()), data.data()};
  const auto echo = [&] {
    Opaque result;
    if (clnt_call(client, kEchoProcedure, code_opaque(), &argument, code_opaque(), &result,
                  (timeval{30, 0})) != RPC_SUCCESS ||
        result.size != argument.size) {
      die("an echo failed");
    }
    clnt_freeres(client, code_opaque(), &result);
  };
  echo();  // The first call maps and registers memory.
  std::uint64_t done = 0;
  const Trial trial(arguments[2]);
  for (; !trial.is_over(); ++done) {
    echo();
  }
  trial.report(done);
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
