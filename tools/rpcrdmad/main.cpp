// rpcrdmad: reads the flags, the settings and the exports, then checks them or serves.

#include <cstdlib>
#include <iostream>

#include "admin/process/environment.hpp"
#include "server/config/check.hpp"
#include "server/config/command_line.hpp"
#include "server/config/loading.hpp"
#include "server/daemon/daemon.hpp"
#include "server/daemon/exports_manager.hpp"
#include "server/daemon/systemd_notifier.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr int kExitUsage = 2;

int print(std::string_view text) {
  if (!(std::cout << text << std::flush)) {
    print_error("cannot write to standard output");
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

bool print_errors(const std::vector<std::string>& errors) {
  for (const std::string& error : errors) {
    print_error(error);
  }
  return !errors.empty();
}

int print_check(const Settings& settings, const storage::ParsedExports& exports) {
  for (const std::string& warning : exports.warnings) {
    print_warning(warning);
  }
  const auto report = check(settings, exports.table);
  if (!report) {
    print_error(report.error().message);
    return EXIT_FAILURE;
  }
  return print(*report);
}

int run(int argc, const char* const* argv) {
  const auto line = parse_command_line(argc, argv);
  if (!line) {
    print_error(line.error().message);
    return kExitUsage;
  }
  if (line->print_only) {
    return print(*line->print_only);
  }
  if (!line->shared_directory && !line->check_only) {
    defer_reload_signal();
  }
  const auto [settings, errors] = load_settings(*line);
  if (print_errors(errors)) {
    return kExitUsage;
  }
  const storage::ParsedExports exports =
      read_exports(settings, is_supervised() && !line->check_only ? Invocation::unattended
                                                                  : Invocation::interactive);
  if (print_errors(exports.errors)) {
    return EXIT_FAILURE;
  }
  if (line->check_only) {
    return print_check(settings, exports);
  }
  if (const auto served = serve(settings, exports); !served) {
    print_error(served.error().message);
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace rpcrdma::rpcrdmad

int main(int argc, char** argv) {
  rpcrdma::control::prepare_verbs_environment();
  return rpcrdma::rpcrdmad::run(argc, argv);
}
