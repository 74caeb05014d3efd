// Leases beyond what the process's descriptor table is allowed to hold.

#include "server/lease/lease_table.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <condition_variable>
#include <fstream>
#include <set>

#include "testing/helpers.hpp"

namespace rpcrdma::storage {
namespace {

class ShelvedLeases : public testing::Test {
 protected:
  static constexpr std::size_t kDescriptorLimit = 16;

  ShelvedLeases() {
    table_.recall_through([this](LeaseHolder holder, RecallCause /*cause*/) {
      const std::lock_guard lock(mutex_);
      recalled_.insert(holder.number);
      changed_.notify_all();
    });
  }
  ~ShelvedLeases() override { table_.recall_through({}); }

  std::filesystem::path path_of(std::size_t number) const {
    return scratch_.path() / std::to_string(number);
  }
  Inode inode_of(std::size_t number) const {
    return *Inode::adopt(::open(path_of(number).c_str(), O_PATH | O_CLOEXEC));
  }

  bool lease_another() {
    const std::size_t number = leases_.size();
    std::ofstream(path_of(number)) << number;
    Inode inode = inode_of(number);
    const auto lease =
        table_.grant({inode, 0, [] { return false; }}, {}, {1, number}, Access::write, false);
    if (lease) {
      leases_.push_back(*lease);
    }
    return static_cast<bool>(lease);
  }

  bool opens_at_once(std::size_t number) const {
    return static_cast<bool>(
        UniqueFd(::open(path_of(number).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)));
  }

  std::set<std::uint64_t> await_recall(std::uint64_t number) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(60), [&] { return recalled_.contains(number); });
    return std::exchange(recalled_, {});
  }

  static std::ptrdiff_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  }

  test::ScratchDirectory scratch_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<std::uint64_t> recalled_;
  LeaseTable table_{scratch_.path(), kDescriptorLimit};
  std::vector<std::shared_ptr<Lease>> leases_;
};

TEST_F(ShelvedLeases, EachStillBarsOthersAndServesItsHolder) {
  ASSERT_TRUE(lease_another());
  const std::ptrdiff_t before = open_descriptors();
  while (lease_another()) {
  }
  EXPECT_GT(leases_.size(), 10 * kDescriptorLimit);
  EXPECT_LE(open_descriptors(), before + 1);
  for (std::size_t number = 0; number < leases_.size(); number += 7) {
    Inode inode = inode_of(number);
    {
      const auto pass = table_.admit({.client = 1}, {inode}, Use::read);
      std::string text(8, '\0');
      text.resize(static_cast<std::size_t>(
          ::pread(pass->descriptor()->get(), text.data(), text.size(), 0)));
      EXPECT_EQ(text, std::to_string(number));
    }
    EXPECT_FALSE(opens_at_once(number));
    EXPECT_EQ(await_recall(number), std::set<std::uint64_t>{number});
    leases_[number] = nullptr;
    EXPECT_TRUE(opens_at_once(number));
  }
  EXPECT_TRUE(lease_another());
}

TEST_F(ShelvedLeases, TheNextServerKnowsWhichFilesWereLeased) {
  ASSERT_TRUE(LeaseMarks(scratch_.path()).was_marked(1)) << "without a file, any may have been";
  ASSERT_TRUE(lease_another() && lease_another());
  leases_.pop_back();
  const LeaseMarks next(scratch_.path());
  EXPECT_TRUE(next.was_marked(inode_of(0).attributes.ino));
  EXPECT_FALSE(next.was_marked(inode_of(1).attributes.ino));
}

}  // namespace
}  // namespace rpcrdma::storage
