#pragma once

// What the programs that make load share. Each prints one line: the operations that it finished,
// and the seconds that they took.

#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>

namespace rpcrdma::comparison {

using Arguments = std::span<const std::string>;
using Seconds = std::chrono::duration<double>;

inline constexpr std::size_t kMebibyte = std::size_t{1} << 20;

[[noreturn]] inline void die(std::string_view why) {
  fmt::print(stderr, "{}\n", why);
  std::_Exit(EXIT_FAILURE);
}

inline void say_ready() {
  fmt::print("ready\n");
  (void)std::fflush(stdout);
}

/// One timed run. It begins when this is made.
class Trial {
 public:
  explicit Trial(const std::string& seconds) : length_(std::stod(seconds)) {}

  bool is_over() const { return elapsed() >= length_; }
  void report(std::uint64_t operations) const {
    fmt::print("{} {:.6f}\n", operations, elapsed().count());
  }

 private:
  Seconds elapsed() const { return std::chrono::steady_clock::now() - started_; }

  Seconds length_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

// The commands of compare_load. main.cpp lists their arguments.
void serve_bare_tcp(Arguments arguments);
void load_bare_tcp(Arguments arguments);
void serve_hollow_mount(Arguments arguments);
void serve_library(Arguments arguments);
void load_library(Arguments arguments);
void serve_tirpc(Arguments arguments);
void load_tirpc(Arguments arguments);
void load_echo(Arguments arguments);
void load_file(Arguments arguments);
void scan_file(Arguments arguments);
void load_names(Arguments arguments);
void load_flushed_names(Arguments arguments);

}  // namespace rpcrdma::comparison
