#include <csignal>
#include <cstdlib>
#include <iostream>

#include "daemon.hpp"
#include "exports_keeper.hpp"
#include "settings.hpp"
#include "support/printable.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr int kExitUsage = 2;

void complain(std::string_view message) { std::cerr << "rpcrdmad: " + printable(message) + "\n"; }

int print(std::string_view text) {
  if (!(std::cout << text << std::flush)) {
    complain("cannot write to standard output");
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

int check(const Settings& settings, const storage::ParsedExports& exports) {
  for (const std::string& warning : exports.warnings) {
    complain("warning: " + warning);
  }
  std::string report = storage::to_string(exports.table);
  for (const LogRecord& notice : access_notices(settings, exports.table)) {
    report += "# " + printable(notice.message) + "\n";
  }
  for (const std::string& risk : storage::risks_of(exports.table)) {
    report += "# " + printable(risk) + "\n";
  }
  return print(report);
}

int run(int argc, const char* const* argv) {
  const auto settings = parse_settings(argc, argv);
  if (!settings) {
    complain(settings.error().message);
    return kExitUsage;
  }
  if (settings->print_only) {
    return print(*settings->print_only);
  }
  if (!settings->shared_folder && !settings->check_only) {
    // A reload that is asked for during the start must wait, and not end the server.
    sigset_t hang_up;
    ::sigemptyset(&hang_up);
    ::sigaddset(&hang_up, SIGHUP);
    ::pthread_sigmask(SIG_BLOCK, &hang_up, nullptr);
  }
  const storage::ParsedExports exports = read_exports(*settings);
  for (const std::string& error : exports.errors) {
    complain(error);
  }
  if (!exports.errors.empty()) {
    return EXIT_FAILURE;
  }
  if (settings->check_only) {
    return check(*settings, exports);
  }
  if (const auto served = serve(*settings, exports); !served) {
    complain(served.error().message);
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace rpcrdma::rpcrdmad

int main(int argc, char** argv) { return rpcrdma::rpcrdmad::run(argc, argv); }
