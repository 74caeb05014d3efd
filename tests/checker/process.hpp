// One of the checker's processes: its view, its random choices, and how it reports.
#pragma once

#include <fmt/format.h>

#include <initializer_list>
#include <random>
#include <string>

#include "options.hpp"
#include "shared.hpp"

namespace checker {

// What all the processes of one phase have in common.
struct PhaseContext {
  const Options& options;
  Shared& shared;
  std::string phase;
  std::string directory;  // Its name within each view.
  uint64_t seed;
};

// Prints a broken promise with the file's history, unless another process was first.
void report(const PhaseContext& context, Promise promise, std::string_view who,
            const SharedFile* file, std::string_view detail);

// A, B and so on for the mounts, and S for the server.
char view_letter(const Options& options, int view);

class Process {
 public:
  Process(const PhaseContext& context, size_t index, int view, bool is_bystander,
          uint64_t generation);

  const Options& options() const { return context_.options; }
  Shared& shared() const { return context_.shared; }
  size_t index() const { return index_; }
  int view() const { return view_; }
  bool on_server() const { return view_ == options().mounts; }
  // The server's view if there is one, and otherwise another mount.
  int other_view() const;
  std::string path(std::string_view name, int view) const;
  std::string path(std::string_view name) const { return path(name, view_); }

  SharedFile& file() const { return *activity_.file; }
  void set_file(SharedFile& file) { activity_.file = &file; }

  size_t below(size_t limit) { return random_() % limit; }
  bool one_in(size_t odds) { return below(odds) == 0; }
  template <typename Choice>
  Choice pick(std::initializer_list<Choice> choices) {
    return choices.begin()[below(choices.size())];
  }
  // Delays this process at random, so that the processes interleave in different orders.
  void jitter();
  // Now and then pauses, since a mount may trust its caches only for a file that has been idle.
  void maybe_pause();

  // Names the call that comes next, for the history and the watchdog.
  template <typename... Values>
  void note(fmt::format_string<Values...> format, Values&&... values) {
    record(fmt::format(format, std::forward<Values>(values)...));
  }
  // The wait that comes next counts as a hang only if the file's other users are stuck too.
  void expect_to_wait() { activity_.waits_for_others = true; }

  void count(Promise promise) { shared().checks.at(promise)++; }
  [[noreturn]] void fail(Promise promise, std::string_view detail) const;
  // The call last noted has failed, with errno.
  [[noreturn]] void fail_call(Promise promise = kCallsSucceed) const;
  // Passes on a system call's result, unless that is a failure.
  ssize_t require_success(ssize_t result, Promise promise = kCallsSucceed);

  // These synchronize the file's users through shared memory alone, unseen by the file system.
  void take_turn();
  void end_turn() { file().turns_ended.advance(); }
  void wait_at_barrier();

 private:
  void record(std::string_view text);

  const PhaseContext& context_;
  Activity& activity_;
  size_t index_;
  int view_;
  bool is_bystander_;
  std::string label_;
  std::mt19937_64 random_;
};

}  // namespace checker
