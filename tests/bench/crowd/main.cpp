#include <vector>

#include "crowd.hpp"

int main(int argc, char** argv) {
  using namespace rpcrdma::crowd;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto url = rpcrdma::Url::parse(words.size() < 2 ? "" : words[1]);
  if (url && words[0] == "load" && words.size() == 6) {
    make_load(*url, Arguments(words).subspan(2));
  } else if (url && words[0] == "roll" && words.size() == 3) {
    answer_rolls(*url, std::stoul(words[2]));
  } else if (url && words[0] == "waits" && words.size() == 2) {
    time_waits(*url);
  } else {
    die("usage:\n"
        "  crowd_bench load URL DAEMON_PID CONNECTIONS BUSY SECONDS (0 for storms of reconnects)\n"
        "  crowd_bench roll URL CONNECTIONS\n"
        "  crowd_bench waits URL");
  }
}
