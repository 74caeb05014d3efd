// What a socket can do with no protocol on it. A client's first byte says what it wants.

#include <array>
#include <vector>

#include "load.hpp"
#include "sockets.hpp"

namespace rpcrdma::comparison {
namespace {

constexpr std::size_t kEmptyCallSize = 64;

Waiting parse_waiting(const std::string& word) {
  return word == "poll" ? Waiting::poll : Waiting::sleep;
}

/// One round trip or one MiB, from either end.
class Exchange {
 public:
  Exchange(int socket, Waiting waiting, std::byte work)
      : socket_(socket), waiting_(waiting), work_(static_cast<char>(work)) {}

  bool as_client() {
    return work_ == 'e' ? send() && receive() : (work_ == 'f' ? receive() : send());
  }
  bool as_server() {
    return work_ == 'e' ? receive() && send() : (work_ == 'f' ? send() : receive());
  }

 private:
  bool send() { return send_all(socket_, bytes_); }
  bool receive() { return receive_all(socket_, bytes_, waiting_); }

  int socket_;
  Waiting waiting_;
  char work_;
  std::vector<std::byte> bytes_{work_ == 'e' ? kEmptyCallSize : kMebibyte, std::byte{1}};
};

}  // namespace

void serve_bare_tcp(Arguments arguments) {
  serve_connections(arguments[0], [waiting = parse_waiting(arguments[1])](int socket) {
    if (std::array<std::byte, 1> work{}; receive_all(socket, work, waiting)) {
      for (Exchange exchange(socket, waiting, work[0]); exchange.as_server();) {
      }
    }
  });
}

void load_bare_tcp(Arguments arguments) {
  const int socket = connect_to(arguments[0]);
  std::array work{static_cast<std::byte>(arguments[2].at(0))};
  send_all(socket, work);
  Exchange exchange(socket, parse_waiting(arguments[1]), work[0]);
  std::uint64_t done = 0;
  const Trial trial(arguments[3]);
  for (; !trial.is_over(); ++done) {
    if (!exchange.as_client()) {
      die("the bare TCP server has gone");
    }
  }
  trial.report(done);
}

}  // namespace rpcrdma::comparison
