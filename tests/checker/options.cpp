#include "options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <limits>

namespace checker {
namespace {

constexpr std::string_view kUsage = R"(usage: concurrency_checker [OPTION...] VIEW VIEW...
Each VIEW is the same directory, through another mount.
  --server DIRECTORY  the same directory on the server's own file system
  --seed N            of the first pass; each later pass adds one (1)
  --operations N      for each process in each phase (100)
  --passes N          over all workloads; with 0, until SIGTERM (1)
  --seconds N         begin passes for this long instead
  --processes N       for each file on each view, up to 4 (2)
  --bystanders N      for each workload on each mount, up to 4; none with an even seed (2)
  --timeout SECONDS   after which a call counts as hung (60)
  --workloads LIST    of: handover direct locks ranges flock page append replace publish exclusive
                      full mixed
  --full-disk         fill the file system, and run the workloads that can bear it
  --avoid LIST        of: locks server-locks signals kills mapped sendfile direct async append
  --allow LIST        of: stale-reads stale-opens old-names early-renames leases
  --keep-going        after a failure, go on with the next phase)";

template <typename Number>
Number parse_number(std::string_view flag, std::string_view text, Number least,
                    Number most = std::numeric_limits<Number>::max()) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end() || number < least || number > most) {
    refuse(fmt::format("{} takes a number from {} to {}, not '{}'", flag, least, most, text));
  }
  return number;
}

void add_words(Words& words, std::string_view list) {
  while (!list.empty()) {
    const size_t length = std::min(list.find(','), list.size());
    words.emplace(list.substr(0, length));
    list.remove_prefix(std::min(length + 1, list.size()));
  }
}

void expect_among(std::string_view flag, const Words& words, const Words& known) {
  for (const std::string& word : words) {
    if (!known.contains(word)) {
      refuse(fmt::format("{} does not know '{}'", flag, word));
    }
  }
}

void set_option(Options& options, std::string_view flag, std::string_view value) {
  if (flag == "--seed") {
    options.seed = parse_number<uint64_t>(flag, value, 0);
  } else if (flag == "--operations") {
    options.operations = parse_number(flag, value, 1);
  } else if (flag == "--passes") {
    options.passes = parse_number(flag, value, 0);
  } else if (flag == "--seconds") {
    options.seconds = parse_number(flag, value, 0);
  } else if (flag == "--processes") {
    options.processes = parse_number(flag, value, 1, kMaxProcessesEach);
  } else if (flag == "--bystanders") {
    options.bystanders = parse_number(flag, value, 0, kMaxProcessesEach);
  } else if (flag == "--timeout") {
    options.timeout = parse_number(flag, value, 1);
  } else if (flag == "--workloads") {
    add_words(options.workloads, value);
  } else if (flag == "--avoid") {
    add_words(options.avoided, value);
  } else if (flag == "--allow") {
    add_words(options.allowed, value);
  } else {
    refuse(fmt::format("there is no option {}\n{}", flag, kUsage));
  }
}

}  // namespace

void refuse(std::string_view reason) {
  fmt::print(stderr, "concurrency_checker: {}\n", reason);
  std::exit(2);
}

Options parse_options(int argc, char** argv) {
  Options options;
  std::string server;
  for (int i = 1; i < argc; i++) {
    const std::string_view word = argv[i];
    if (!word.starts_with("--")) {
      options.views.emplace_back(word);
    } else if (word == "--full-disk") {
      options.full_disk = true;
    } else if (word == "--keep-going") {
      options.keep_going = true;
    } else if (++i == argc) {
      refuse(kUsage);
    } else if (word == "--server") {
      server = argv[i];
    } else {
      set_option(options, word, argv[i]);
    }
  }
  options.mounts = options.view_count();
  if (!server.empty()) {
    options.views.push_back(server);
  }
  if (options.view_count() < 2 || options.view_count() > kMaxViews) {
    refuse(fmt::format("it takes 2 to {} views, with the server's\n{}", kMaxViews, kUsage));
  }
  expect_among("--avoid", options.avoided,
               {"locks", "server-locks", "signals", "kills", "mapped", "sendfile", "direct",
                "async", "append"});
  expect_among("--allow", options.allowed,
               {"stale-reads", "stale-opens", "old-names", "early-renames", "leases"});
  return options;
}

}  // namespace checker
