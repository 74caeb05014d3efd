#include <systemd/sd-daemon.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "server/config/check.hpp"
#include "server/config/command_line.hpp"
#include "server/config/loading.hpp"
#include "server/daemon/daemon.hpp"
#include "server/daemon/exports_keeper.hpp"
#include "server/daemon/supervisor.hpp"
#include "support/printable.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr int kExitUsage = 2;

/// The journal names the program itself, and takes the priority from a prefix: see sd-daemon(3).
void complain(std::string_view message, const char* priority = SD_ERR) {
  std::cerr << (errors_go_to_journal() ? priority : "rpcrdmad: ") + printable(message) + "\n";
}

int print(std::string_view text) {
  if (!(std::cout << text << std::flush)) {
    complain("cannot write to standard output");
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

bool complain_of_any(const std::vector<std::string>& errors) {
  for (const std::string& error : errors) {
    complain(error);
  }
  return !errors.empty();
}

int print_check(const Settings& settings, const storage::ParsedExports& exports) {
  for (const std::string& warning : exports.warnings) {
    complain("warning: " + warning, SD_WARNING);
  }
  const auto report = check(settings, exports.table);
  if (!report) {
    complain(report.error().message);
    return EXIT_FAILURE;
  }
  return print(*report);
}

int run(int argc, const char* const* argv) {
  const auto line = parse_command_line(argc, argv);
  if (!line) {
    complain(line.error().message);
    return kExitUsage;
  }
  if (line->print_only) {
    return print(*line->print_only);
  }
  if (!line->shared_directory && !line->check_only) {
    // A reload that is asked for during the start must wait, and not end the server.
    sigset_t hang_up;
    ::sigemptyset(&hang_up);
    ::sigaddset(&hang_up, SIGHUP);
    ::pthread_sigmask(SIG_BLOCK, &hang_up, nullptr);
  }
  const auto [settings, errors] = load_settings(*line);
  if (complain_of_any(errors)) {
    return kExitUsage;
  }
  const storage::ParsedExports exports =
      read_exports(settings, is_supervised() && !line->check_only ? Attendance::unattended
                                                                  : Attendance::attended);
  if (complain_of_any(exports.errors)) {
    return EXIT_FAILURE;
  }
  if (line->check_only) {
    return print_check(settings, exports);
  }
  if (const auto served = serve(settings, exports); !served) {
    complain(served.error().message);
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace rpcrdma::rpcrdmad

int main(int argc, char** argv) { return rpcrdma::rpcrdmad::run(argc, argv); }
