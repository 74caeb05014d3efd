#pragma once

#include "../fakes/fake_mount.hpp"
#include "client/fuse/mount_state.hpp"
#include "model_kernel.hpp"

namespace rpcrdma::mount {

using namespace std::chrono_literals;
using client::error_of;
using client::FakeServer;
using client::pattern;

/// The real handlers, with the model kernel above them and the fake server below.
struct ModelMount : client::Mount {
  static constexpr std::uint64_t kUsualOffer = FUSE_ASYNC_READ | FUSE_POSIX_LOCKS |
                                               FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES |
                                               FUSE_FLOCK_LOCKS | FUSE_AUTO_INVAL_DATA;

  explicit ModelMount(std::uint64_t seed = 1, std::uint64_t offer = kUsualOffer)
      : Mount(seed), device(clock, ~seed) {
    server.offered.locks = true;
    state.fuse_inodes.add_lookup(files.inodes.root());
    files.context.pages = &state.cache;
    device.connect(state);
    agreed_flags = *run(kernel.shake_hands(offer));
  }

  ~ModelMount() {
    server.stalled.clear();
    clock.run_for(1s);
    tasks.spawn(state.finish());
    EXPECT_TRUE(clock.run_until([this] { return tasks.empty(); }, 1min)) << "it cannot end";
    clock.run_for(1s);
  }

  /// Another client makes the file, or puts a new one in its place.
  void put(std::string_view name, const std::string& data) {
    if (server.top().names.contains(name)) {
      server.drop_name(server.top(), name);
    }
    server.add(server.top(), name, {.mode = S_IFREG | 0644});
    change(name, 0, data);
  }

  /// Another client writes and commits.
  void change(std::string_view name, std::uint64_t offset, const std::string& data) {
    FakeServer::File& file = server.file(name);
    for (std::string* copy : {&file.data, &file.stable}) {
      copy->resize(std::max<std::size_t>(copy->size(), offset + data.size()));
      copy->replace(offset, data.size(), data);
    }
    server.touch(file);
  }

  /// The server's clock is coarse. Once this holds, the next change gets a new change attribute.
  bool has_ticked(std::string_view name) {
    FakeServer::File probe;
    server.touch(probe);
    return probe.attributes.change_attr != server.file(name).attributes.change_attr;
  }

  FakeFuseDevice device;
  ModelKernel kernel{device};
  WriteThrottle throttle{clock, [] {}, [] { return WriteThrottle::Processes(); }};
  MountState state{clock, files, device, kernel, throttle};
  std::uint64_t agreed_flags = 0;
};

}  // namespace rpcrdma::mount
