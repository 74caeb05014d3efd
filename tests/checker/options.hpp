// The checker's command line. docs/dev/testing.md describes it.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace checker {

using Words = std::set<std::string, std::less<>>;

inline constexpr int kMaxViews = 4;
inline constexpr int kMaxProcessesEach = 4;

struct Options {
  // Paths of one directory. The mounts come first, and the server's own path, if any, last.
  std::vector<std::string> views;
  int mounts = 0;

  uint64_t seed = 1;
  int operations = 100;
  int passes = 1;
  int seconds = 0;
  int processes = 2;
  int bystanders = 2;
  int timeout = 60;
  bool full_disk = false;
  bool keep_going = false;
  Words workloads;
  Words avoided;
  Words allowed;

  int view_count() const { return static_cast<int>(views.size()); }
  bool has_server() const { return view_count() > mounts; }
  bool avoids(std::string_view feature) const { return avoided.contains(feature); }
  bool allows(std::string_view weakness) const { return allowed.contains(weakness); }
};

Options parse_options(int argc, char** argv);

// Ends the program with status 2, which tells a run that could not start from one that failed.
[[noreturn]] void refuse(std::string_view reason);

}  // namespace checker
