// Mounts that are made while the server lies, or with settings of their own.

#include <fcntl.h>

#include "liar/mounted_test.hpp"

namespace rpcrdma::liar {
namespace {

TEST(LyingAtMount, AnAnswerThatMakesNoSenseFailsTheMountAndSaysSo) {
  for (const auto& [version, topic] : std::vector<std::pair<NfsVersion, std::uint32_t>>{
           {NfsVersion::v3, kMountTopic},
           {NfsVersion::v3, nfs::v3::Fsinfo::kNumber},
           {NfsVersion::v4_2, number(Opcode::exchange_id)},
           {NfsVersion::v4_2, number(Opcode::getfh)},
           {NfsVersion::v4_2, number(Opcode::getattr)}}) {
    SimulatedMount mount(version, Transport::tcp);
    mount.server->lies = {{Kind::cut, topic}};
    const Result<void> mounted = mount.mount();
    ASSERT_FALSE(mounted) << topic;
    EXPECT_NE(mounted.error().message.find("makes no sense"), std::string::npos) << topic;
  }
}

TEST(LyingAtMount, TransferSizesAreKeptWithinReason) {
  for (const NfsVersion version : {NfsVersion::v3, NfsVersion::v4_2}) {
    for (const std::uint32_t size : {1U, UINT32_MAX}) {
      SimulatedMount mount(version, Transport::tcp);
      mount.server->model.claims.transfer_size = size;
      ASSERT_TRUE(mount.mount());
      EXPECT_EQ(mount.files->context.server.limits().read_size,
                size == 1 ? 1024 : client::kMaxTransferSize);
      EXPECT_EQ(mount.files->context.server.limits().write_size,
                mount.files->context.server.limits().read_size);
    }
  }
}

// Each piece costs far more than its one byte, and must be committed before that adds up.
TEST(LyingAtMount, WritesThatAreTakenByteByByteStayWithinTheBudget) {
  SimulatedMount mount(NfsVersion::v3, Transport::tcp);
  mount.cache.write_behind_size = 65536;
  ASSERT_TRUE(mount.mount());
  client::FileSystem& files = *mount.files;
  const client::Caller me{};
  const client::OpenFilePtr file =
      *mount.run(files.opener.create(me, *files.inodes.root(), "f", 0644, O_RDWR));
  mount.server->model.claims.write_size = 1;
  EXPECT_TRUE(mount.run(files.writer.write(nullptr, *file, 0, test::patterned(1000, 1),
                                           client::Stability::unstable)));
  EXPECT_TRUE(mount.run(files.attributes.revalidate(me, *file->inode)));
  EXPECT_GT(mount.server->calls_about[nfs::v3::Commit::kNumber], 5U);
  files.opener.release(file);
}

TEST(ProtoAuto, AMountMadeDuringAnOutageLeavesItsFallback) {
  SimulatedMount mount(NfsVersion::v4_2, Transport::tcp);
  mount.server->listen(Transport::rdma);
  mount.settings.transport.reset();
  mount.settings.rpc.fallback_port = default_port(Transport::tcp);
  mount.client_host.machine.rdma_blocked = true;
  ASSERT_TRUE(mount.mount());
  EXPECT_EQ(mount.log->records("fallback_began").size(), 1U);
  mount.client_host.machine.rdma_blocked = false;
  mount.world.run_for(2min);
  EXPECT_EQ(mount.log->records("fallback_ended").size(), 1U) << mount.log->transcript();
}

}  // namespace
}  // namespace rpcrdma::liar
