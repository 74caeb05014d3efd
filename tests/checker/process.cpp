#include "process.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace checker {
namespace {

std::string describe_history(std::string_view title, const History& history, uint32_t most) {
  const int64_t now = monotonic_microseconds();
  const uint32_t added = history.added;
  std::string text = added == 0 ? "" : fmt::format("  {}:\n", title);
  for (uint32_t i = added - std::min(added, most); i < added; i++) {
    const History::Entry& entry = history.entries.at(i % history.entries.size());
    text += fmt::format("  {:10.3f} ms  {}\n", static_cast<double>(entry.time - now) / 1000,
                        entry.text.data());
  }
  return text;
}

}  // namespace

void report(const PhaseContext& context, Promise promise, std::string_view who,
            const SharedFile* file, std::string_view detail) {
  if (context.shared.failed.exchange(true)) {
    return;
  }
  std::string text = fmt::format("BROKEN {}: {}\n  seed {}, phase {}, process {}\n",
                                 name_of(promise), detail, context.seed, context.phase, who);
  if (file != nullptr) {
    text += fmt::format("  file {}/{}\n", context.directory, file->name.data());
    text += describe_history("the last calls on it, as each began", file->history, 30);
    text += describe_history("and those of bystanders", file->bystander_history, 10);
  }
  fmt::print("{}", text);
  std::fflush(stdout);
  context.shared.broken = promise;
}

char view_letter(const Options& options, int view) {
  return view == options.mounts ? 'S' : static_cast<char>('A' + view);
}

Process::Process(const PhaseContext& context, size_t index, int view, bool is_bystander,
                 uint64_t generation)
    : context_(context),
      activity_(context.shared.activities.at(index)),
      index_(index),
      view_(view),
      is_bystander_(is_bystander),
      label_(fmt::format("{}{}", view_letter(context.options, view), index)),
      random_((context.seed * kMaxProcesses + index) ^ (generation << 40)) {}

int Process::other_view() const {
  return options().has_server() ? options().mounts : (view_ + 1) % options().mounts;
}

std::string Process::path(std::string_view name, int view) const {
  return fmt::format("{}/{}/{}", options().views.at(view), context_.directory, name);
}

void Process::jitter() {
  if (one_in(2)) {
    usleep(below(1000));
  }
}

void Process::maybe_pause() {
  if (one_in(8)) {
    usleep(10'000 + below(20'000));
  }
}

void Process::record(std::string_view text) {
  const std::string line = fmt::format("{:<4} {}", label_, text);
  const int64_t now = monotonic_microseconds();
  activity_.since = now;
  activity_.waits_for_others = false;
  set_line(activity_.text, line);
  if (activity_.file == nullptr) {
    return;
  }
  if (is_bystander_) {
    file().bystander_history.add(line);
  } else {
    file().history.add(line);
    file().last_progress = now;
  }
}

void Process::fail(Promise promise, std::string_view detail) const {
  report(context_, promise, fmt::format("{} on view {}", label_, options().views.at(view_)),
         activity_.file, fmt::format("{}\n  in: {}", detail, activity_.text.data()));
  _exit(1);
}

void Process::fail_call(Promise promise) const {
  const int error = errno;
  fail(error == EINTR ? kNoEintr : promise,
       fmt::format("expected success, got {}", strerrorname_np(error)));
}

ssize_t Process::require_success(ssize_t result, Promise promise) {
  if (result < 0) {
    fail_call(promise);
  }
  count(kCallsSucceed);
  return result;
}

void Process::take_turn() {
  jitter();
  expect_to_wait();
  file().turns_ended.await(file().tickets++);
}

void Process::wait_at_barrier() {
  const uint32_t actors = file().actors;
  expect_to_wait();
  file().arrivals.await((file().arrivals.advance() / actors + 1) * actors);
}

}  // namespace checker
