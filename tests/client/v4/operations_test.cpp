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
  Protocol& protocol = mount();
  const Caller opener = open(a);
  const auto stale = [&](auto operation) {
    return refused(Opcode::putfh, Status::stale, std::move(operation));
  };
  const NewFile directory{.mode = S_IFDIR | 0755};
  const CopyEnd end{opener, a};
  EXPECT_EQ(stale(protocol.metadata_ops().read_link(me, a)), ESTALE);
  EXPECT_EQ(stale(protocol.metadata_ops().space(me, root)), ESTALE);
  EXPECT_EQ(stale(protocol.metadata_ops().access(me, a, false)), ESTALE);
  EXPECT_EQ(stale(protocol.directory_ops().list(me, root, 0, 0, ListDetail::names)), ESTALE);
  EXPECT_EQ(stale(protocol.directory_ops().make(me, root, "new", directory)), ESTALE);
  EXPECT_EQ(stale(protocol.directory_ops().link(me, a, root, "new")), ESTALE);
  EXPECT_EQ(stale(protocol.directory_ops().rename(me, root, "a", root, "new")), ESTALE);
  EXPECT_EQ(stale(protocol.xattr_ops().list_xattrs(me, a)), ESTALE);
  EXPECT_EQ(stale(protocol.data_ops().commit(opener, a)), ESTALE);
  EXPECT_EQ(stale(protocol.extent_ops().seek(opener, a, 0, SeekTarget::hole)), ESTALE);
  EXPECT_EQ(
      stale(protocol.extent_ops().change_space(opener, a, SpaceChange::allocate, 0, 1, nullptr)),
      ESTALE);
  EXPECT_EQ(stale(protocol.extent_ops().copy(end, end, 1, nullptr)), ESTALE);
  EXPECT_EQ(stale(protocol.lock_ops().test_lock(opener, a, 1, {})), ESTALE);
  EXPECT_TRUE(run(write(opener, a))) << "the session is unharmed";
  run(ended(protocol.open_ops().close(opener, a)));
}

TEST_F(RefusalTest, ADirectoryThatCannotBeSearchedIsStillListed) {
  Protocol& protocol = mount();
  server.errors[Opcode::readdir] = {Status::acces};
  EXPECT_EQ(
      run(protocol.directory_ops().list(me, root, 0, 0, ListDetail::attributes))->entries.size(),
      4U);
  EXPECT_EQ(refused(Opcode::readdir, Status::acces,
                    protocol.directory_ops().list(me, root, 0, 0, ListDetail::names)),
            EACCES);
}

TEST_F(RefusalTest, ACopyThatEndsBeyondItsSourceIsCutToFit) {
  server.size_of_files = 100;
  Protocol& protocol = mount();
  const CopyEnd target{me, b};
  const auto copy_from = [&](std::uint64_t offset) {
    const CopyEnd source{me, a, offset};
    return run(protocol.extent_ops().copy(source, target, 50, nullptr));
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
