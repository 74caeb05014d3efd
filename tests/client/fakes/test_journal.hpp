#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/journal/journal.hpp"
#include "fake_clock.hpp"

namespace rpcrdma::client {

/// A journal with an arena and a clock of its own.
struct TestJournal {
  explicit TestJournal(UniqueFd arena = *create_arena()) : file(std::move(arena)) {}

  /// What a successor would find if the process were killed now.
  UniqueFd snapshot() const { return snapshot_of(file); }

  static UniqueFd snapshot_of(const UniqueFd& file) {
    UniqueFd copy(::memfd_create("snapshot", MFD_CLOEXEC));
    EXPECT_EQ(::ftruncate(copy.get(), ::lseek(file.get(), 0, SEEK_END)), 0);
    for (off_t from = 0; (from = ::lseek(file.get(), from, SEEK_DATA)) >= 0;) {
      const auto size = static_cast<std::size_t>(::lseek(file.get(), from, SEEK_HOLE) - from);
      off_t to = from;
      EXPECT_GT(::copy_file_range(file.get(), &from, copy.get(), &to, size, 0), 0);
    }
    return copy;
  }

  FakeClock clock;
  UniqueFd file;
  Journal journal{clock, file.get()};
};

}  // namespace rpcrdma::client
