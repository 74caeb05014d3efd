// Linked into every program and shared library of the coverage build, so that their counts arrive.

#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

extern "C" {

void __gcov_dump();

// The linker sends _exit and _Exit here. Each shared library has counts and a __gcov_dump of its
// own, which the program cannot call, so all of them register for quick_exit.
[[noreturn, gnu::visibility("hidden")]] void __wrap__exit(int status) { std::quick_exit(status); }
[[noreturn, gnu::visibility("hidden")]] void __wrap__Exit(int status) { std::quick_exit(status); }
}

namespace {

/// In the lab, systemd starts programs with an empty environment, so they must find the directory.
void use_the_directory_of_a_guest() {
  std::array<char, 65> host{};
  std::array<char, 100> directory{};
  ::gethostname(host.data(), host.size() - 1);
  (void)std::snprintf(directory.data(), directory.size(), "/lab/run/counts-%s", host.data());
  if (::access(directory.data(), X_OK) == 0) {
    ::setenv("GCOV_PREFIX", directory.data(), 1);
  }
}

[[gnu::constructor]] void prepare_to_count() {
  use_the_directory_of_a_guest();
  (void)std::at_quick_exit(__gcov_dump);
}

}  // namespace
