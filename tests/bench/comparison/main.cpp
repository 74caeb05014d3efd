// The clients and the small servers of tests/bench/compare. A server prints "ready".

#include <array>
#include <exception>
#include <vector>

#include "load.hpp"

namespace rpcrdma::comparison {
namespace {

struct Command {
  std::string_view name;
  std::size_t argument_count;
  std::string_view usage;
  void (*run)(Arguments);
};

constexpr std::array kCommands{
    Command{"serve-tcp", 2, "PORT sleep|poll", serve_bare_tcp},
    Command{"tcp", 4, "PORT sleep|poll empty|fetch|store SECONDS", load_bare_tcp},
    Command{"serve-hollow-mount", 2, "DIRECTORY FILE_BYTES", serve_hollow_mount},
    Command{"serve-library", 1, "URL", serve_library},
    Command{"library", 5, "URL empty|fetch|store|copy BYTES DEPTH SECONDS|COUNTx", load_library},
    Command{"serve-tirpc", 1, "PORT|URL", serve_tirpc},
    Command{"tirpc", 3, "PORT THREADS SECONDS", load_tirpc},
    Command{"echo", 3, "PORT|URL BYTES SECONDS", load_echo},
    Command{"file", 5, "PATH read|write BYTES THREADS SECONDS", load_file},
    Command{"scan", 3, "PATH read|mmap SECONDS", scan_file},
    Command{"names", 3, "PATH stat|open|create SECONDS", load_names},
    Command{"flushed-names", 3, "DIRECTORY THREADS SECONDS", load_flushed_names},
};

void run_command(Arguments words) {
  std::string usage = "usage:";
  for (const Command& command : kCommands) {
    if (words.size() == command.argument_count + 1 && words[0] == command.name) {
      return command.run(words.subspan(1));
    }
    usage += fmt::format("\n  compare_load {} {}", command.name, command.usage);
  }
  die(usage);
}

}  // namespace
}  // namespace rpcrdma::comparison

int main(int argc, char** argv) try {
  rpcrdma::comparison::run_command(std::vector<std::string>(argv + 1, argv + argc));
} catch (const std::exception& error) {
  rpcrdma::comparison::die(error.what());
}
