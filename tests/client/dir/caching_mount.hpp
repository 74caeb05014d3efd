#pragma once

#include <numeric>

#include "../fakes/fake_mount.hpp"

namespace rpcrdma::client {

struct CachingMount : Mount {
  explicit CachingMount(const CacheSettings& settings = {}) : Mount(settings) {}

  /// As another client would, a tick after the last change.
  void add_elsewhere(std::string_view name) {
    clock.run_for(5ms);
    server.add(server.top(), name, {S_IFREG | 0644});
  }

  /// Keeps the inode, as the kernel would.
  int look_up(std::string_view name) {
    const auto found = run(files.lookups.lookup(me, top, name));
    if (found) {
      held.push_back(*found);
    }
    return error_of(found);
  }

  std::string list(Inode* directory = nullptr) {
    const auto listing =
        *run(files.directory_reader.open(me, directory != nullptr ? *directory : top));
    std::string seen;
    for (auto entries = *run(listing->read(nullptr, 0)); !entries.empty();
         entries = *run(listing->read(nullptr, entries.back().cookie))) {
      for (const DirectoryEntry& entry : entries) {
        seen += entry.name;
        held.push_back(files.directory_reader.inode_of(*listing, entry));
      }
    }
    files.directory_reader.close(*listing);
    return seen;
  }

  int calls_since_last_asked() {
    return std::accumulate(server.calls.begin(), server.calls.end(), 0,
                           [](int sum, auto& kind) { return sum + std::exchange(kind.second, 0); });
  }

  std::vector<InodePtr> held;
};

}  // namespace rpcrdma::client
