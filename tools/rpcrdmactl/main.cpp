#include <cstdio>
#include <exception>

#include "admin/ctl/command_line.hpp"
#include "admin/process/environment.hpp"

int main(int argc, char** argv) {
  using namespace rpcrdma::ctl;
  rpcrdma::control::prepare_verbs_environment();
  try {
    const ExitCode exit = run_command_line(argc, argv);
    const bool printed = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
    return static_cast<int>(printed ? exit : fail("cannot write to standard output"));
  } catch (const std::exception& error) {
    return static_cast<int>(fail(error.what()));
  }
}
