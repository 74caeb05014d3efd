// Every operation: on a file that is gone, in a process that is out of descriptors, and on a disk
// that fails.

#include <fcntl.h>
#include <sys/resource.h>

#include <map>

#include "failing_calls.hpp"
#include "fixture.hpp"
#include "server/exports/pseudo_fs.hpp"
#include "testing/failing_call.hpp"

namespace rpcrdma::storage {
namespace {

/// While it lives, the process can open just so many more descriptors.
class DescriptorShortage {
 public:
  explicit DescriptorShortage(std::size_t left) {
    ::getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit few{1024, usual_.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &few);
    while (UniqueFd one{::open("/", O_PATH | O_CLOEXEC)}) {
      taken_.push_back(std::move(one));
    }
    taken_.resize(taken_.size() - left);
  }
  DescriptorShortage(const DescriptorShortage&) = delete;
  DescriptorShortage& operator=(const DescriptorShortage&) = delete;
  ~DescriptorShortage() { ::setrlimit(RLIMIT_NOFILE, &usual_); }

 private:
  rlimit usual_{};
  std::vector<UniqueFd> taken_;
};

class EachOperation : public StoreTest {
 protected:
  /// Makes `place`, which holds `file`, `other`, `link` and `directory`.
  void populate() {
    fs::remove_all(top_ / "place");
    fs::create_directories(top_ / "place/directory");
    std::ofstream(top_ / "place/file") << "contents";
    std::ofstream(top_ / "place/other") << "contents";
    fs::create_symlink("file", top_ / "place/link");
    place_ = find(root_, "place");
    file_ = find(place_, "file");
    other_ = find(place_, "other");
    link_ = find(place_, "link");
    ASSERT_TRUE(store_->set_xattr(me_, file_, "a", "b", XattrMode::either));
  }

  std::map<std::string, std::function<int()>> operations() {
    const auto all = [](std::string_view /*name*/) { return true; };
#define OPERATION(call) {#call, [=, this] { return errno_of(call); }}
    return {
        OPERATION(store_->attributes(me_, file_)),
        OPERATION(store_->permissions(me_, file_)),
        OPERATION(store_->file_system_info(me_, file_)),
        OPERATION(store_->change_attributes(me_, file_, {.mode = 0600, .size = 8})),
        OPERATION(store_->acls(me_, place_)),
        OPERATION(store_->change_acls(me_, place_, {.defaults = Acl()})),
        OPERATION(store_->open_file(me_, file_, Access::write, PermissionCheck::full)),
        OPERATION(store_->open_for_locks(me_, file_, Access::write)),
        OPERATION(store_->read_link(me_, link_)),
        OPERATION(store_->read(me_, file_, 0, bytes_)),
        OPERATION(store_->write(me_, other_, 0, bytes_, Durability::data)),
        OPERATION(store_->commit(me_, file_)),
        OPERATION(store_->seek(me_, file_, 0, Extent::hole)),
        OPERATION(store_->make_extent(me_, other_, 0, 9, Extent::data)),
        OPERATION(store_->copy({{me_, file_, 0}, {me_, other_, 0}, 4})),
        OPERATION(store_->xattr(me_, file_, "a")),
        OPERATION(store_->xattr_names(me_, file_)),
        OPERATION(store_->set_xattr(me_, file_, "c", "d", XattrMode::either)),
        OPERATION(store_->remove_xattr(me_, file_, "a")),
        OPERATION(store_->lookup(me_, place_, "..")),
        OPERATION(store_->list(me_, place_, 0, ListDetail::names, all)),
        OPERATION(store_->create(me_, place_, "new", {FileType::socket})),
        OPERATION(store_->link(me_, file_, place_, "new")),
        OPERATION(store_->remove_file(me_, place_, "other")),
        OPERATION(store_->remove_directory(me_, place_, "directory")),
        OPERATION(store_->rename(me_, place_, "link", place_, "other")),
        OPERATION(PseudoFs(*store_, me_).lookup(place_, "file")),
        OPERATION(PseudoFs(*store_, me_).lookup_parent(place_)),
        OPERATION(PseudoFs(*store_, me_).list(place_, 0, ListDetail::names, all)),
        OPERATION(PseudoFs(*store_, me_).permissions(place_)),
        OPERATION(PseudoFs(*store_, me_).file_system_info(place_)),
    };
#undef OPERATION
  }

  Handle place_, file_, other_, link_;
  std::array<std::byte, 4> bytes_{};
};
INSTANTIATE_TEST_SUITE_P(, EachOperation, testing::Bool(), handle_kind_name);

TEST_P(EachOperation, FindsARemovedFileStale) {
  populate();
  for (const char* name : {"file", "other", "link"}) {
    ASSERT_TRUE(store_->remove_file(me_, place_, name));
  }
  ASSERT_TRUE(store_->remove_directory(me_, place_, "directory"));
  ASSERT_TRUE(store_->remove_directory(me_, root_, "place"));
  for (const auto& [name, operation] : operations()) {
    EXPECT_EQ(operation(), ESTALE) << name;
  }
}

// The kernel says ENOMEM while another process is creating a file with the same inode number.
TEST_P(EachOperation, RetriesEnomemFromOpenByHandleABoundedNumberOfTimes) {
  populate();
  ASSERT_TRUE(store_->remove_file(me_, place_, "file"));
  int& failures_left = test::open_by_handle_enomem_count;
  failures_left = 3;
  EXPECT_EQ(errno_of(store_->attributes(me_, file_)), ESTALE);
  if (std::exchange(failures_left, 0) == 3) {
    return;  // Indexed handles do not use that system call.
  }
  failures_left = 100;
  EXPECT_EQ(errno_of(store_->attributes(me_, other_)), ENOMEM);
  EXPECT_EQ(100 - std::exchange(failures_left, 0), 9);
  EXPECT_EQ(errno_of(store_->attributes(me_, other_)), 0);
}

// A client forgets a file that is called stale or missing, so a shortage must never pass for that.
TEST_P(EachOperation, WithTooFewDescriptorsSaysSoAndHarmsNothing) {
  for (const auto& [name, operation] : operations()) {
    int outcome = EMFILE;
    for (std::size_t left = 0; left < 16 && outcome != 0; ++left) {
      populate();
      {
        const DescriptorShortage shortage(left);
        outcome = operation();
      }
      EXPECT_TRUE(outcome == 0 || outcome == EMFILE) << name << " with " << left << ": " << outcome;
      EXPECT_EQ(read(me_, file_), "contents") << name << " with " << left;
    }
    EXPECT_EQ(outcome, 0) << name;
  }
}

// A disk's error must not pass for a stale or missing file either, nor a failed flush for one that
// worked.
TEST_P(EachOperation, WithEachOfItsCallsFailingSaysSoAndHarmsNothing) {
  store_.reset();
  mount("tmpfs", state_, "mode=700");  // If it may: on a disk, the index is flushed 7,000 times.
  start();
  std::size_t failed_flushes = 0;
  for (const auto& [name, operation] : operations()) {
    std::string_view victim = "none yet";
    for (std::size_t spared = 0; !victim.empty(); ++spared) {
      populate();
      int outcome = 0;
      {
        const test::FailingCall failing(spared, EIO);
        outcome = operation();
        victim = failing.victim();
      }
      SCOPED_TRACE(testing::Message() << name << ", call " << spared << ", " << victim);
      EXPECT_TRUE(outcome == 0 || (outcome == EIO && !victim.empty())) << outcome;
      if (victim.ends_with("sync")) {
        ++failed_flushes;
        EXPECT_EQ(outcome, EIO);
      }
      EXPECT_EQ(read(me_, file_), "contents");
    }
  }
  EXPECT_GT(failed_flushes, 0U);
}

TEST_P(EachOperation, ACopyThatTheKernelDeclinesIsMadeByHand) {
  for (const int refusal : {EXDEV, EOPNOTSUPP}) {
    populate();
    const test::FailingCall failing("copy_file_range", refusal);
    EXPECT_EQ(store_->copy({{me_, file_, 3}, {me_, other_, 1}, 100})->size, 5U);
    EXPECT_EQ(read(me_, other_), "ctentsts");
  }
}

}  // namespace
}  // namespace rpcrdma::storage
