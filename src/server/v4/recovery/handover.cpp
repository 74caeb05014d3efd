// The kernel's part in a hand-over: locks are kept or taken again, and open files are held again.

#include "server/v4/recovery/handover.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <future>
#include <thread>

#include "server/v4/recovery/snapshot.hpp"
#include "support/errors.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// After this the server starts, and an export that is slow gets its locks back when it can.
constexpr Duration kPatienceForLocks = std::chrono::seconds(3);

/// Many kernels stamp files from a clock that moves only every 10 ms.
constexpr std::chrono::milliseconds kStampGrain{20};

/// An open file, as it was inherited.
struct Heirloom {
  struct Holder {
    wire::StateOwner owner;
    std::vector<RangeLock> locks;
  };

  state::FileKey key;
  std::vector<storage::Caller> openers;  ///< Of the holders, or else any one.
  std::vector<Holder> holders;
  std::shared_ptr<state::LockMirror> mirror;  ///< If it has holders.
  std::optional<snapshot::Contents> contents;

  storage::HandleView handle() const { return std::as_bytes(std::span(key)); }
};

std::optional<snapshot::Contents> contents_of(const storage::LockableFile& file) {
  struct stat facts{};
  if (::fstat(file.fd(), &facts) != 0) {
    return std::nullopt;
  }
  return snapshot::Contents{
      {facts.st_mtim.tv_sec, static_cast<std::uint32_t>(facts.st_mtim.tv_nsec)},
      static_cast<std::uint64_t>(facts.st_size)};
}

Heirloom heirloom_of(const state::Tables& tables, const snapshot::File& stored) {
  const state::File& file = tables.files.at(stored.handle);
  Heirloom heirloom{.key = stored.handle, .mirror = file.mirror, .contents = stored.contents};
  for (const auto& [owner, locks] : file.locks) {
    if (!locks->ranges.empty()) {
      heirloom.holders.push_back({owner, locks->ranges.all()});
      heirloom.openers.push_back(
          tables.clients.at(owner.clientid).opens.at(*locks->opens.begin()).opener);
    }
  }
  if (heirloom.openers.empty()) {
    const auto& [owner, number] = *file.opens.begin();
    heirloom.openers.push_back(tables.clients.at(owner.clientid).opens.at(number).opener);
  }
  return heirloom;
}

/// Tries `attempt` as each opener in turn: the exports may no longer admit them all.
template <typename Attempt>
auto as_an_opener(storage::FileStore& store, const Heirloom& file, Attempt attempt) {
  for (auto opener = file.openers.begin();; ++opener) {
    while (const auto question = store.route(*opener, file.handle()).question) {
      store.learn(*question);
    }
    if (auto outcome = attempt(*opener); outcome || std::next(opener) == file.openers.end()) {
      return outcome;
    }
  }
}

/// Gives why the kernel did not grant them all, or nothing. Needs the mirror's mutex.
std::string lock_again(storage::LockableFile& descriptor, const std::vector<RangeLock>& locks) {
  for (const RangeLock& lock : locks) {
    const auto other = descriptor.take(lock);
    if (!other) {
      return "it cannot be locked: " + describe_errno(other.error().number);
    }
    if (*other) {
      return "another program locked it in between; systemd can hold locks across a restart";
    }
  }
  return {};
}

void revoke_inherited(state::Tables& tables, const state::FileKey& key,
                      const wire::StateOwner& owner, std::string_view why) {
  const auto file = tables.files.find(key);
  if (file == tables.files.end() || !file->second.locks.contains(owner)) {
    return;
  }
  state::Client& client = tables.clients.at(owner.clientid);
  tables.duties.log.push_back(
      {LogLevel::warn,
       "lock_revoked",
       fmt::format(
           "the client at {} has lost its lock on inode {} in the restart, and is told so: {}",
           client.peer.host(), file->second.inode, why),
       {{"peer", client.peer.to_string()}, {"inode", std::to_string(file->second.inode)}}});
  state::revoke_locks(tables, client, *file->second.locks.at(owner));
}

void restore_kernel_locks(Service& service, const Heirloom& file) {
  std::unique_lock mirroring(file.mirror->mutex);
  std::optional<storage::LockableFile>& descriptor = file.mirror->descriptor;
  std::string problem;
  const bool was_unlocked = !descriptor;
  if (was_unlocked) {
    const bool writes = std::ranges::any_of(file.holders, [](const Heirloom::Holder& holder) {
      return std::ranges::any_of(holder.locks, &RangeLock::is_exclusive);
    });
    storage::FileStore& store = *service.backend.store;
    auto opened = as_an_opener(store, file, [&](const storage::Caller& opener) {
      return store.open_for_locks(opener, file.handle(),
                                  writes ? storage::Access::both : storage::Access::read);
    });
    if (opened) {
      service.keeper.stored_locks().equip(*file.mirror, file.key, std::move(*opened));
    } else {
      problem = "it cannot be opened: " + describe_errno(opened.error().number);
    }
  }
  std::vector<std::pair<wire::StateOwner, std::string>> losses;
  for (const Heirloom::Holder& holder : file.holders) {
    std::string why = descriptor ? lock_again(*descriptor, holder.locks) : problem;
    // A program that was waiting for the lock has had it, and may be done with it already.
    if (why.empty() && was_unlocked && contents_of(*descriptor) != file.contents) {
      why = "another program wrote to it in between; systemd can hold locks across a restart";
    }
    if (!why.empty()) {
      losses.emplace_back(holder.owner, std::move(why));
    }
  }
  mirroring.unlock();
  service.keeper.change_and_release([&](state::Tables& tables) {
    for (const auto& [owner, why] : losses) {
      revoke_inherited(tables, file.key, owner, why);
    }
    // The descriptor may hold more than the tables do: the last server dropped its queued work.
    tables.duties.releases.push_back({.file = file.key, .mirror = file.mirror});
  });
}

/// Gives the mirror the descriptor that has held its locks all along, if that has come through.
bool find_descriptor(Service& service, Legacy& legacy, const snapshot::File& file,
                     state::LockMirror& mirror) {
  const std::lock_guard mirroring(mirror.mutex);
  StoredLocks& stored = service.keeper.stored_locks();
  const std::size_t index = file.descriptor.value_or(~0U);
  if (index >= legacy.descriptors.size() || !legacy.descriptors[index]) {
    return stored.equip_from_earlier(mirror, file.handle);
  }
  stored.equip(mirror, file.handle, storage::LockableFile(std::move(legacy.descriptors[index])));
  return true;
}

void hold_again(Service& service, const Heirloom& file) {
  storage::FileStore& store = *service.backend.store;
  const auto opened = as_an_opener(store, file, [&](const storage::Caller& opener) {
    return store.open_file(opener, file.handle(), storage::Access::read, storage::Scrutiny::none);
  });
  service.keeper.change([&](state::Tables& tables) {
    const auto found = tables.files.find(file.key);
    if (opened && found != tables.files.end() && !found->second.hold) {
      found->second.hold = opened->hold;
    }
  });
}

/// The future is ready once the locks are settled. No call has to wait for the rest.
std::future<void> reopen_on_lane(Service& service, std::uint64_t lane, std::vector<Heirloom> all) {
  std::promise<void> promise;
  std::future<void> future = promise.get_future();
  auto job = [&service, files = std::move(all),
              locked = std::move(promise)](WorkerPool::Turn turn) mutable {
    if (turn != WorkerPool::Turn::run) {
      return;
    }
    for (const Heirloom& file : files) {
      if (file.mirror) {
        restore_kernel_locks(service, file);
      }
    }
    locked.set_value();
    for (const Heirloom& file : files) {
      hold_again(service, file);
    }
  };
  service.backend.workers.submit(lane, WorkerPool::Patience::endless, std::move(job));
  return future;
}

}  // namespace

Legacy bequeath(Service& service) {
  // If the hand-over comes to nothing, clients reclaim by these.
  service.keeper.save_records();
  std::vector<std::shared_ptr<state::LockMirror>> mirrors;
  snapshot::Snapshot taken = service.keeper.change([&](const state::Tables& tables) {
    for (const auto& [key, file] : tables.files) {
      mirrors.push_back(file.mirror);
    }
    return snapshot::take(tables, std::chrono::steady_clock::now());
  });
  Legacy legacy;
  if (taken.clients.empty()) {
    return legacy;
  }
  bool has_locks = false;
  for (std::size_t index = 0; index < mirrors.size(); ++index) {
    if (!mirrors[index]) {
      continue;
    }
    const std::lock_guard mirroring(mirrors[index]->mutex);
    if (const auto& descriptor = mirrors[index]->descriptor) {
      has_locks = true;
      taken.files[index].contents = contents_of(*descriptor);
    }
  }
  if (has_locks) {
    std::this_thread::sleep_for(kStampGrain);  // So that whoever writes next leaves another time.
  }
  const Message encoded = nfs::encode(taken);
  legacy.state.assign(encoded.stream.bytes().begin(), encoded.stream.bytes().end());
  return legacy;
}

Result<Inherited> inherit(Service& service, Legacy& legacy) {
  const Result<snapshot::Snapshot> parsed = snapshot::parse(legacy.state);
  if (!parsed) {
    return parsed.error();
  }
  Inherited counts{.clients = parsed->clients.size()};
  std::map<std::uint64_t, std::vector<Heirloom>> by_lane;
  std::vector<std::pair<const snapshot::File*, std::shared_ptr<state::LockMirror>>> locked;
  const Result<void> restored = service.keeper.change([&](state::Tables& tables) -> Result<void> {
    if (auto done = snapshot::restore(tables, *parsed, std::chrono::steady_clock::now()); !done) {
      return done;
    }
    for (const snapshot::File& file : parsed->files) {
      if (!tables.files.contains(file.handle)) {
        continue;
      }
      counts.opens += tables.files.at(file.handle).opens.size();
      const Heirloom& kept = by_lane[file.lane].emplace_back(heirloom_of(tables, file));
      counts.locked_files += kept.mirror ? 1U : 0U;
      if (kept.mirror) {
        locked.emplace_back(&file, kept.mirror);
      }
    }
    return {};
  });
  if (!restored) {
    return restored.error();
  }
  for (const auto& [file, mirror] : locked) {
    counts.never_unlocked += find_descriptor(service, legacy, *file, *mirror) ? 1U : 0U;
  }
  const TimePoint deadline = std::chrono::steady_clock::now() + kPatienceForLocks;
  std::vector<std::future<void>> lanes;
  lanes.reserve(by_lane.size());
  for (auto& [lane, files] : by_lane) {
    lanes.push_back(reopen_on_lane(service, lane, std::move(files)));
  }
  for (const std::future<void>& lane : lanes) {
    lane.wait_until(deadline);
  }
  return counts;
}

}  // namespace rpcrdma::server::v4
