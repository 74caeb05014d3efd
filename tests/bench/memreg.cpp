// What each way of registering memory costs a call, and connections for measuring an idle one.
//
//   memreg_bench serve URL            answers the calls below, and prints "ready"
//   memreg_bench calls URL SECONDS    prints a table; each cell is timed for about that long in all
//   memreg_bench idle URL COUNT       opens connections to an NFS server, prints "ready", and waits
//
// Calls go one at a time, and the methods take turns in short rounds, so that a machine whose speed
// drifts treats them alike. A figure is the median of the rounds.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <vector>

#include "rpcrdma/client.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::bench {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

constexpr std::uint32_t kBenchProgram = 0x20004d52;
constexpr std::uint32_t kNfsProgram = 100003;
constexpr std::uint32_t kFetch = 1;
constexpr std::uint32_t kStore = 2;
constexpr std::size_t kLargest = std::size_t{1} << 20;
constexpr int kRounds = 15;

/// The first needs no work for a call, so the others are compared with it.
constexpr std::array kMethods{MemoryRegistration::pool, MemoryRegistration::windows,
                              MemoryRegistration::per_call};

[[noreturn]] void die(std::string_view why) {
  fmt::print(stderr, "memreg_bench: {}\n", why);
  std::_Exit(EXIT_FAILURE);
}

template <typename Value>
Value must(Result<Value> result) {
  if (!result) {
    die(result.error().message);
  }
  return *std::move(result);
}

void say_ready_and_run(EventLoop& loop) {
  fmt::print("ready\n");
  (void)std::fflush(stdout);
  loop.run();
}

void serve(EventLoop& loop, const Url& url) {
  Program program{kBenchProgram, 1};
  program.procedures[kFetch].handler = [](Request request) {
    const std::size_t size = XdrReader(request.arguments()).get_u32();
    XdrWriter results;
    results.put_bulk(request.bulk_buffer(std::min(size, kLargest)));
    request.reply(results.finish());
  };
  program.procedures[kStore].handler = [](Request request) { request.reply({}); };
  Server server(loop);
  server.serve(std::move(program));
  must(server.listen(url));
  say_ready_and_run(loop);
}

void call_and_wait(EventLoop& loop, Client& client, Call call) {
  call.deadline = std::chrono::seconds(30);
  client.call(std::move(call), [&loop](Result<Reply> reply) {
    must(std::move(reply));
    loop.stop();
  });
  loop.run();
}

Call bulk_call(std::uint32_t procedure, const Buffer& data) {
  XdrWriter arguments;
  if (procedure == kFetch) {
    arguments.put_u32(static_cast<std::uint32_t>(data.size()));
  } else {
    arguments.put_bulk(data.share());
  }
  return {.program = kBenchProgram,
          .version = 1,
          .procedure = procedure,
          .arguments = arguments.finish(),
          .max_bulk_size = procedure == kFetch ? data.size() : 0};
}

Microseconds processor_time() {
  timespec time{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Microseconds for one call, in each round.
struct Rounds {
  std::vector<double> processor;
  std::vector<double> elapsed;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void measure_row(EventLoop& loop, std::vector<Client>& clients, std::uint32_t procedure,
                 std::size_t size, Microseconds round_time) {
  const Buffer data = Buffer::copy_of(std::vector<std::byte>(size));
  std::vector<Rounds> rounds(clients.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t method = 0; method < clients.size(); ++method) {
      call_and_wait(loop, clients[method], bulk_call(procedure, data));  // It may register a slab.
      const auto started = std::chrono::steady_clock::now();
      const Microseconds used_before = processor_time();
      Microseconds elapsed{};
      int calls = 0;
      for (; elapsed < round_time; ++calls) {
        call_and_wait(loop, clients[method], bulk_call(procedure, data));
        elapsed = std::chrono::steady_clock::now() - started;
      }
      rounds[method].processor.push_back((processor_time() - used_before).count() / calls);
      rounds[method].elapsed.push_back(elapsed.count() / calls);
    }
  }
  for (std::size_t method = 0; method < clients.size(); ++method) {
    const double processor = median(rounds[method].processor);
    const double elapsed = median(rounds[method].elapsed);
    fmt::print("{:<5} {:>5} KiB  {:<8} {:>9.1f} {:>7.2f} {:>11.1f} {:>7.2f}\n",
               procedure == kFetch ? "read" : "write", size / 1024, to_string(kMethods.at(method)),
               processor, processor / median(rounds[0].processor), elapsed,
               elapsed / median(rounds[0].elapsed));
  }
}

void measure_calls(EventLoop& loop, const Url& url, std::chrono::duration<double> cell_time) {
  std::vector<Client> clients;
  clients.reserve(kMethods.size());
  for (const MemoryRegistration method : kMethods) {
    clients.emplace_back(loop, url, ClientOptions{.memory_registration = method});
  }
  fmt::print("call       size  method   client CPU us /pool  elapsed us   /pool\n");
  for (const std::uint32_t procedure : {kFetch, kStore}) {
    for (const std::size_t size : {std::size_t{4096}, std::size_t{65536}, kLargest}) {
      measure_row(loop, clients, procedure, size, cell_time / kRounds);
    }
  }
}

void hold_idle(EventLoop& loop, const Url& url, std::size_t count) {
  std::vector<Client> clients;
  while (clients.size() < count) {
    call_and_wait(loop, clients.emplace_back(loop, url), {.program = kNfsProgram, .version = 3});
  }
  say_ready_and_run(loop);
}

void run(const std::vector<std::string>& arguments) {
  const auto loop = must(EventLoop::create());
  if (arguments.size() == 2 && arguments[0] == "serve") {
    serve(*loop, must(Url::parse(arguments[1])));
  } else if (arguments.size() == 3 && arguments[0] == "calls" && std::stod(arguments[2]) > 0) {
    measure_calls(*loop, must(Url::parse(arguments[1])),
                  std::chrono::duration<double>(std::stod(arguments[2])));
  } else if (arguments.size() == 3 && arguments[0] == "idle") {
    hold_idle(*loop, must(Url::parse(arguments[1])), std::stoul(arguments[2]));
  } else {
    die("usage: memreg_bench serve URL | calls URL SECONDS | idle URL COUNT");
  }
}

}  // namespace
}  // namespace rpcrdma::bench

int main(int argc, char** argv) try {
  rpcrdma::bench::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  rpcrdma::bench::die(error.what());
}
