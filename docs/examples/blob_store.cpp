// Named blobs of up to 4 MiB, kept in a server's memory. On RDMA their bytes are never copied: they
// go from the client's buffer to the memory that the server keeps, and from there to the reader's.
//
//   blob_store serve URL
//   blob_store put URL NAME <FILE
//   blob_store get URL NAME >FILE

#include <iostream>
#include <map>
#include <rpcrdma/rpcrdma.hpp>
#include <stdexcept>
#include <string>
#include <vector>

using namespace rpcrdma;

namespace {

constexpr std::uint32_t kProgram = 0x20000101;
constexpr std::uint32_t kPut = 1;  // (string name, bulk blob) -> bool stored
constexpr std::uint32_t kGet = 2;  // (string name) -> bool found, and if so bulk blob
constexpr std::size_t kMaxName = 255;
constexpr std::size_t kMaxBlob = 4 << 20;
constexpr std::size_t kMaxBlobs = 256;

template <typename Value>
Value checked(Result<Value> result) {
  if (!result) {
    throw std::runtime_error(result.error().message);
  }
  return std::move(*result);
}

class Store {
 public:
  void put(Request request) {
    XdrReader arguments(request.arguments());
    const std::string name(arguments.get_string(kMaxName));
    Buffer blob = arguments.get_bulk(kMaxBlob);
    if (!arguments.ok()) {
      return request.refuse(Refusal::bad_arguments);
    }
    XdrWriter results;
    results.put_bool(blobs_.size() < kMaxBlobs &&
                     blobs_.try_emplace(name, registered(std::move(blob))).second);
    request.reply(results.finish());
  }

  void get(Request request) const {
    XdrReader arguments(request.arguments());
    const auto found = blobs_.find(std::string(arguments.get_string(kMaxName)));
    if (!arguments.ok()) {
      return request.refuse(Refusal::bad_arguments);
    }
    XdrWriter results;
    results.put_bool(found != blobs_.end());
    if (found != blobs_.end()) {
      results.put_bulk(found->second.share());
    }
    request.reply(results.finish());
  }

 private:
  std::map<std::string, Buffer> blobs_;
};

void serve(EventLoop& loop, const Url& url) {
  Store store;
  Program program{.number = kProgram, .version = 1};
  // Sent again after a reconnect, a put would find its own blob and report the name as taken.
  program.procedures[kPut] = {.handler = [&](Request request) { store.put(std::move(request)); },
                              .run_once = true};
  program.procedures[kGet] = {.handler = [&](Request request) { store.get(std::move(request)); }};

  Server server(loop);
  server.serve(std::move(program));
  server.watch([&](const ConnectionEvent& event) {
    if (event.kind == ConnectionEvent::Kind::closed) {
      std::cerr << event.connection.peer.host()
                << " left; blobs sent in place so far: " << server.status().memory.in_place << '\n';
    }
  });
  const ListenerStatus listener = checked(server.listen(url));
  std::cout << (listener.listening ? "listening" : listener.problem) << '\n' << std::flush;
  loop.run();
}

Call call_of(std::uint32_t procedure, XdrWriter& arguments) {
  return {.program = kProgram,
          .version = 1,
          .procedure = procedure,
          .arguments = arguments.finish(),
          .deadline = std::chrono::seconds(60)};
}

void put(Client& client, const std::string& name, const Buffer& memory) {
  std::cin.read(reinterpret_cast<char*>(memory.data()),
                static_cast<std::streamsize>(memory.size()));
  const Buffer blob = memory.slice(0, static_cast<std::size_t>(std::cin.gcount()));
  if (std::cin.peek() != std::istream::traits_type::eof()) {
    throw std::runtime_error("a blob may have 4 MiB at most");
  }
  XdrWriter arguments;
  arguments.put_string(name);
  arguments.put_bulk(blob.share());
  const Reply reply = checked(client.call_and_wait(call_of(kPut, arguments)));
  if (!XdrReader(reply.results).get_bool()) {
    throw std::runtime_error("that name is taken, or the store is full");
  }
}

void get(Client& client, const std::string& name, const Buffer& memory) {
  XdrWriter arguments;
  arguments.put_string(name);
  Call call = call_of(kGet, arguments);
  call.max_bulk_size = memory.size();
  call.bulk_destination = memory.share();
  const Reply reply = checked(client.call_and_wait(std::move(call)));
  XdrReader results(reply.results);
  const bool found = results.get_bool();
  const Buffer blob = results.get_bulk_into(memory);
  if (!found || !results.ok()) {
    throw std::runtime_error(found ? "the reply is garbled" : "no blob has that name");
  }
  if (!std::cout
           .write(reinterpret_cast<char*>(blob.data()), static_cast<std::streamsize>(blob.size()))
           .flush()) {
    throw std::runtime_error("cannot write the blob");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  std::vector<std::byte>
      own_memory;  // It outlives the loop, and so every use that RDMA makes of it.
  const auto loop = checked(EventLoop::create());
  if (words.size() == 2 && words[0] == "serve") {
    serve(*loop, checked(Url::parse(words[1])));
  } else if (words.size() == 3 && (words[0] == "put" || words[0] == "get")) {
    own_memory.resize(kMaxBlob);
    Client client(*loop, checked(Url::parse(words[1])));
    (words[0] == "put" ? put : get)(client, words[2], registered(Buffer::wrap(own_memory, {})));
    std::cerr << (client.status().memory.in_place > 0 ? "in place\n" : "copied\n");
  } else {
    throw std::runtime_error("usage: blob_store serve URL | put URL NAME | get URL NAME");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
