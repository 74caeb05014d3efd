#pragma once

#include <gtest/gtest.h>

#include "liar/simulated_mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "nfs/v4/operations.hpp"

namespace rpcrdma::liar {

using namespace std::chrono_literals;
using client::FileResult;
using client::NfsVersion;
using nfs::Status;
using nfs::v4::Opcode;
using Kind = Lie::Kind;

template <typename Value>
int error_of(const FileResult<Value>& outcome) {
  return outcome ? 0 : outcome.error().number;
}

template <typename Enum>
std::uint32_t number(Enum value) {
  return static_cast<std::uint32_t>(value);
}

/// A mount with the file "f" open. Whatever a test has done, it must work again at the end.
class MountedTest : public testing::Test, protected SimulatedMount {
 protected:
  MountedTest(NfsVersion version, Transport transport) : SimulatedMount(version, transport) {}

  void SetUp() override {
    const Result<void> mounted = mount();
    ASSERT_TRUE(mounted) << mounted.error().message;
    file = *run(files->opener.open(me, **lookup("f"), client::kMayRead | client::kMayWrite));
  }

  void TearDown() override {
    server->stop_lying();
    const FileResult<Buffer> data = read(6000);
    EXPECT_EQ(data ? data->size() : 0, 6000U) << log->transcript();
    files->opener.release(std::move(file));
    EXPECT_TRUE(world.violations().empty());
  }

  bool is_v3() const { return remote->version == NfsVersion::v3; }
  std::uint32_t topic(std::uint32_t in_v3, Opcode in_v4) const {
    return is_v3() ? in_v3 : number(in_v4);
  }
  std::uint32_t reads() const { return topic(nfs::v3::Read::kNumber, Opcode::read); }

  FileResult<client::InodePtr> lookup(std::string_view name) {
    return run(files->lookups.lookup(me, *files->inodes.root(), name));
  }

  FileResult<Buffer> read(std::size_t size) {
    return run(files->reader.read(nullptr, *file, 0, size));
  }

  FileResult<void> write(std::size_t size,
                         client::Stability stability = client::Stability::unstable) {
    return run(files->writer.write(nullptr, *file, 0, test::patterned(size, 1), stability));
  }

  /// The error that ends the listing, or 0. It stops by itself after `most` names.
  int list(std::size_t most = 10000) {
    world.run_for(61s);  // So that no earlier listing is still cached.
    listed.clear();
    const auto listing = *run(files->directory_reader.open(me, *files->inodes.root()));
    for (std::uint64_t cookie = 0; listed.size() < most;) {
      const auto entries = run(listing->read(nullptr, cookie));
      if (!entries || entries->empty()) {
        return error_of(entries);
      }
      for (const client::DirectoryEntry& entry : *entries) {
        listed.emplace_back(entry.name,
                            files->directory_reader.inode_of(*listing, entry) != nullptr);
        cookie = entry.cookie;
      }
    }
    return 0;
  }

  /// A read must retry through `lie` with backoff, log that, and still give way to a signal.
  void expect_paced_retries(const Lie& lie) {
    server->lies = {lie};
    client::Interruption signal;
    const std::uint64_t before = server->calls;
    const auto reading = begin(files->reader.read(&signal, *file, 0, 10));
    world.run_for(100s);
    EXPECT_FALSE(reading->has_value());
    EXPECT_LT(server->calls - before, 1000U);
    EXPECT_EQ(log->records("server_busy").size(), 2U) << log->transcript();
    signal.request();
    EXPECT_EQ(error_of(finish(reading)), EINTR);
  }

  Claims& claims = server->model.claims;
  const client::Caller me{};
  client::OpenFilePtr file;
  std::vector<std::pair<std::string, bool>> listed;  ///< With whether each led to an inode.
};

}  // namespace rpcrdma::liar
