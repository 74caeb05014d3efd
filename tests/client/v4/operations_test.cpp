// What each operation of version 4 makes of a server's refusal.

#include "mount.hpp"

namespace rpcrdma::client {
namespace {

struct RefusalTest : Version4Fixture {
  template <typename Value>
  int refused(Opcode opcode, Status status, AsyncResult<Value> operation) {
    server.errors[opcode] = {status};
    return error_of(run(std::move(operation)));
  }
};

TEST_F(RefusalTest, ReachesTheCallerAsItsErrno) {
  Protocol& files = mount();
  const Caller opener = open(a);
  const auto stale = [&](auto operation) {
    return refused(Opcode::putfh, Status::stale, std::move(operation));
  };
  const NewFile directory{.mode = S_IFDIR | 0755};
  const CopyEnd end{opener, a};
  EXPECT_EQ(stale(files.read_link(me, a)), ESTALE);
  EXPECT_EQ(stale(files.space(me, root)), ESTALE);
  EXPECT_EQ(stale(files.access(me, a, false)), ESTALE);
  EXPECT_EQ(stale(files.list(me, root, 0, 0, ListDetail::names)), ESTALE);
  EXPECT_EQ(stale(files.make(me, root, "new", directory)), ESTALE);
  EXPECT_EQ(stale(files.link(me, a, root, "new")), ESTALE);
  EXPECT_EQ(stale(files.rename(me, root, "a", root, "new")), ESTALE);
  EXPECT_EQ(stale(files.list_xattrs(me, a)), ESTALE);
  EXPECT_EQ(stale(files.commit(opener, a)), ESTALE);
  EXPECT_EQ(stale(files.seek(opener, a, 0, SeekTarget::hole)), ESTALE);
  EXPECT_EQ(stale(files.change_space(opener, a, SpaceChange::allocate, 0, 1, nullptr)), ESTALE);
  EXPECT_EQ(stale(files.copy(end, end, 1, nullptr)), ESTALE);
  EXPECT_EQ(stale(files.test_lock(opener, a, 1, {})), ESTALE);
  EXPECT_TRUE(run(write(opener, a))) << "the session is unharmed";
  run(ended(files.close(opener, a)));
}

TEST_F(RefusalTest, ADirectoryThatCannotBeSearchedIsStillListed) {
  Protocol& files = mount();
  server.errors[Opcode::readdir] = {Status::acces};
  EXPECT_EQ(run(files.list(me, root, 0, 0, ListDetail::attributes))->entries.size(), 4U);
  EXPECT_EQ(refused(Opcode::readdir, Status::acces, files.list(me, root, 0, 0, ListDetail::names)),
            EACCES);
}

TEST_F(RefusalTest, ACopyThatEndsBeyondItsSourceIsCutToFit) {
  server.size_of_files = 100;
  Protocol& files = mount();
  const CopyEnd target{me, b};
  const auto copy_from = [&](std::uint64_t offset) {
    const CopyEnd source{me, a, offset};
    return run(files.copy(source, target, 50, nullptr));
  };
  EXPECT_EQ(copy_from(70)->size, 30U);
  EXPECT_EQ(copy_from(100)->size, 0U);
  EXPECT_EQ(copy_from(500)->size, 0U);
  server.errors[Opcode::copy] = {Status::inval};
  EXPECT_EQ(error_of(copy_from(0)), EINVAL) << "it fitted, so the server meant something else";
  server.errors[Opcode::getattr] = {Status::io};
  EXPECT_EQ(error_of(copy_from(70)), EIO);
}

}  // namespace
}  // namespace rpcrdma::client
