#include "nfs/common/append.hpp"
#include "fixture.hpp"

namespace rpcrdma::storage {
namespace {

using nfs::Append;

class Appends : public StoreTest {
 protected:
  void SetUp() override {
    StoreTest::SetUp();
    file_ = make(root_, "log");
    first_ = Append::first(store_->commit(me_, file_)->write_verifier);
  }

  /// The file afterwards.
  std::string append(Append how, std::string_view text) {
    const auto written = store_->write(me_, file_, how.as_offset(), std::as_bytes(std::span(text)),
                                       Durability::data);
    EXPECT_EQ(written ? written->size : 0, text.size());
    return read(me_, file_);
  }

  Handle file_;
  Append first_;
};

INSTANTIATE_TEST_SUITE_P(, Appends, testing::Values(false), handle_kind_name);

TEST_P(Appends, GoToTheEndEvenIfTheyAreAlike) {
  EXPECT_EQ(append(first_, "ok,"), "ok,");
  EXPECT_EQ(append(first_, "ok,"), "ok,ok,");
}

TEST_P(Appends, AreRefusedByAnotherInstance) {
  const std::array<std::byte, 1> data{};
  ++first_.value;
  EXPECT_EQ(errno_of(store_->write(me_, file_, first_.as_offset(), data, Durability::data)), EXDEV);
  EXPECT_EQ(errno_of(store_->write(me_, file_, UINT64_MAX, data, Durability::data)), EFBIG);
  EXPECT_EQ(read(me_, file_), "");
}

TEST_P(Appends, AreRepeatedOnlyAsFarAsTheyAreMissing) {
  append(first_, "a,b,c,");
  EXPECT_EQ(append(Append::repeat(0), "b,"), "a,b,c,");
  EXPECT_EQ(append(Append::repeat(4), "b,"), "a,b,c,b,");
  EXPECT_EQ(append(Append::repeat(6), "b,d,"), "a,b,c,b,d,");
  EXPECT_EQ(append(Append::repeat(99), "e,"), "a,b,c,b,d,e,");
}

}  // namespace
}  // namespace rpcrdma::storage
