// Calls through our library, to a server that has nothing to do but answer. Like the peers,
// each end sends one buffer over and over. It is registered(), except in the work `copy`, which is
// otherwise `store`.

#include <vector>

#include "load.hpp"
#include "rpcrdma/client.hpp"
#include "rpcrdma/memory.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::comparison {
namespace {

constexpr std::uint32_t kLibraryProgram = 0x20004d53;
enum LibraryProcedure : std::uint8_t { kEmpty, kFetch, kStore };

template <typename Value>
Value must(Result<Value> result) {
  if (!result) {
    die(result.error().message);
  }
  return *std::move(result);
}

Buffer filled(std::size_t size) { return Buffer::copy_of(std::vector(size, std::byte{1})); }

/// Keeps a number of calls in flight.
class Caller {
 public:
  Caller(const Url& url, const std::string& work, std::size_t size)
      : client_(*loop_, url),
        procedure_(work == "fetch" ? kFetch : (work == "empty" ? kEmpty : kStore)),
        data_(work == "copy" ? filled(size) : registered(filled(size))) {}

  /// Returns how many calls were made. `is_over` is given the number so far.
  std::uint64_t run(std::size_t depth, Function<bool(std::uint64_t)> is_over) {
    is_over_ = std::move(is_over);
    for (made_ = 0; in_flight_ < depth;) {
      call();
    }
    loop_->run();
    return made_;
  }

 private:
  void call() {
    Call next{.program = kLibraryProgram, .version = 1, .procedure = procedure_};
    if (procedure_ != kEmpty) {
      XdrWriter arguments;
      if (procedure_ == kFetch) {
        arguments.put_u32(static_cast<std::uint32_t>(data_.size()));
        next.max_bulk_size = data_.size();
      } else {
        arguments.put_bulk(data_.share());
      }
      next.arguments = arguments.finish();
    }
    ++made_;
    ++in_flight_;
    client_.call(std::move(next), [this](Result<Reply> reply) { finish(must(std::move(reply))); });
  }

  void finish(const Reply& reply) {
    if (procedure_ == kFetch && reply.results.size() < data_.size()) {
      die("a reply is short");
    }
    --in_flight_;
    if (!is_over_(made_)) {
      call();
    } else if (in_flight_ == 0) {
      loop_->stop();
    }
  }

  std::unique_ptr<EventLoop> loop_ = must(EventLoop::create());
  Client client_;
  LibraryProcedure procedure_;
  Buffer data_;
  Function<bool(std::uint64_t)> is_over_;
  std::uint64_t made_ = 0;
  std::size_t in_flight_ = 0;
};

}  // namespace

void serve_library(Arguments arguments) {
  Program program{kLibraryProgram, 1};
  program.procedures[kFetch].handler = [data = registered(filled(kMebibyte))](Request request) {
    const std::size_t size = XdrReader(request.arguments()).get_u32();
    XdrWriter results;
    results.put_bulk(data.slice(0, size));
    request.reply(results.finish());
  };
  program.procedures[kStore].handler = [](Request request) { request.reply({}); };
  const auto loop = must(EventLoop::create());
  Server server(*loop);
  server.serve(std::move(program));
  must(server.listen(must(Url::parse(arguments[0]))));
  say_ready();
  loop->run();
}

void load_library(Arguments arguments) {
  Caller caller(must(Url::parse(arguments[0])), arguments[1], std::stoul(arguments[2]));
  const std::size_t depth = std::stoul(arguments[3]);
  // Connecting and registering memory are not timed, as they are not for the peers.
  caller.run(depth, [](std::uint64_t) { return true; });
  const Trial trial(arguments[4]);
  if (arguments[4].ends_with('x')) {
    const std::uint64_t count = std::stoul(arguments[4]);
    trial.report(caller.run(depth, [count](std::uint64_t made) { return made >= count; }));
  } else {
    trial.report(caller.run(depth, [&trial](std::uint64_t) { return trial.is_over(); }));
  }
}

}  // namespace rpcrdma::comparison
