// Saving the NFSv4 state at a stop and restoring it at the next start. Restoring also reopens the
// open files, and takes the kernel's locks again if their descriptors did not survive.

#include "server/v4/recovery/handover.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <future>
#include <thread>

#include "server/v4/recovery/restored_delegations.hpp"
#include "server/v4/recovery/snapshot.hpp"
#include "support/errors.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// After this the server starts, and an export that is slow gets its locks back when it can.
constexpr Duration kRelockTimeout = std::chrono::seconds(3);

/// Many kernels stamp files from a clock that moves only every 10 ms.
constexpr std::chrono::milliseconds kStampGrain{20};

/// An open file from the saved state, which has yet to be reopened.
struct RestoredFile {
  struct Holder {
    wire::StateOwner owner;
    std::vector<RangeLock> locks;
  };

  state::FileKey key;
  std::vector<storage::NfsCaller> openers;  ///< The lock holders' openers, or else any one opener.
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

RestoredFile restored_file_of(const state::Tables& tables, const snapshot::File& stored) {
  const state::File& file = tables.files.at(stored.handle);
  RestoredFile restored_file{
      .key = stored.handle, .mirror = file.mirror, .contents = stored.contents};
  for (const auto& [owner, locks] : file.locks) {
    if (!locks->ranges.empty()) {
      restored_file.holders.push_back({owner, locks->ranges.all()});
      restored_file.openers.push_back(
          tables.clients.at(owner.clientid).opens.at(*locks->opens.begin()).opener);
    }
  }
  if (restored_file.openers.empty()) {
    const auto& [owner, number] = *file.opens.begin();
    restored_file.openers.push_back(tables.clients.at(owner.clientid).opens.at(number).opener);
  }
  return restored_file;
}

/// Tries `attempt` as each opener in turn: the exports may no longer admit them all.
template <typename Attempt>
auto as_an_opener(storage::FileStore& store, const RestoredFile& file, Attempt attempt) {
  for (auto opener = file.openers.begin();; ++opener) {
    while (const auto query = store.select_queue(*opener, file.handle()).query) {
      store.resolve_query(*query);
    }
    if (auto outcome = attempt(*opener); outcome || std::next(opener) == file.openers.end()) {
      return outcome;
    }
  }
}

/// Takes the locks, and returns the reason for a failure, or "". Needs the mirror's mutex.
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

void revoke_restored_locks(state::Tables& tables, const state::FileKey& key,
                           const wire::StateOwner& owner, std::string_view why) {
  const auto file = tables.files.find(key);
  if (file == tables.files.end() || !file->second.locks.contains(owner)) {
    return;
  }
  state::Client& client = tables.clients.at(owner.clientid);
  tables.deferred.log.push_back(
      {LogLevel::warn,
       "lock_revoked",
       fmt::format(
           "the client at {} has lost its lock on inode {} in the restart, and is told so: {}",
           client.peer.host(), file->second.ino, why),
       {{"peer", client.peer.to_string()}, {"inode", std::to_string(file->second.ino)}}});
  state::revoke_locks(tables, client, *file->second.locks.at(owner));
}

void restore_kernel_locks(Service& service, const RestoredFile& file) {
  std::unique_lock mirroring(file.mirror->mutex);
  std::optional<storage::LockableFile>& descriptor = file.mirror->descriptor;
  std::string problem;
  const bool was_unlocked = !descriptor;
  if (was_unlocked) {
    const bool writes = std::ranges::any_of(file.holders, [](const RestoredFile::Holder& holder) {
      return std::ranges::any_of(holder.locks, &RangeLock::is_exclusive);
    });
    storage::FileStore& store = *service.backend.store;
    auto opened = as_an_opener(store, file, [&](const storage::NfsCaller& opener) {
      return store.open_for_locks(opener, file.handle(),
                                  writes ? storage::Access::both : storage::Access::read);
    });
    if (opened) {
      service.state_manager.stored_locks().attach(*file.mirror, file.key, std::move(*opened));
    } else {
      problem = "it cannot be opened: " + describe_errno(opened.error().number);
    }
  }
  std::vector<std::pair<wire::StateOwner, std::string>> losses;
  for (const RestoredFile::Holder& holder : file.holders) {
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
  service.state_manager.change_and_release([&](state::Tables& tables) {
    for (const auto& [owner, why] : losses) {
      revoke_restored_locks(tables, file.key, owner, why);
    }
    // The descriptor may hold more than the tables do: the last server dropped its queued work.
    tables.deferred.releases.push_back({.file = file.key, .mirror = file.mirror});
  });
}

/// Gives the mirror the descriptor that has held its locks all along, if that descriptor survived
/// the restart.
bool find_descriptor(Service& service, HandoverState& saved_state, const snapshot::File& file,
                     state::LockMirror& mirror) {
  const std::lock_guard mirroring(mirror.mutex);
  StoredLocks& stored = service.state_manager.stored_locks();
  const std::size_t index = file.descriptor.value_or(~0U);
  if (index >= saved_state.descriptors.size() || !saved_state.descriptors[index]) {
    return stored.attach_earlier(mirror, file.handle);
  }
  stored.attach(mirror, file.handle,
                storage::LockableFile(std::move(saved_state.descriptors[index])));
  return true;
}

void hold_again(Service& service, const RestoredFile& file) {
  storage::FileStore& store = *service.backend.store;
  const auto opened = as_an_opener(store, file, [&](const storage::NfsCaller& opener) {
    return store.open_file(opener, file.handle(), storage::Access::read,
                           storage::PermissionCheck::none);
  });
  service.state_manager.change([&](state::Tables& tables) {
    const auto found = tables.files.find(file.key);
    if (opened && found != tables.files.end() && !found->second.hold) {
      found->second.hold = opened->hold;
    }
  });
}

/// The future is ready once the locks are restored or revoked. No call has to wait for the rest.
std::future<void> reopen_on_queue(Service& service, std::uint64_t queue_id,
                                  std::vector<RestoredFile> all) {
  std::promise<void> promise;
  std::future<void> future = promise.get_future();
  auto job = [&service, files = std::move(all),
              locked = std::move(promise)](WorkerPool::Disposition disposition) mutable {
    if (disposition != WorkerPool::Disposition::run) {
      return;
    }
    for (const RestoredFile& file : files) {
      if (file.mirror) {
        restore_kernel_locks(service, file);
      }
    }
    locked.set_value();
    for (const RestoredFile& file : files) {
      hold_again(service, file);
    }
  };
  service.backend.workers.submit(queue_id, WorkerPool::OnStall::wait, std::move(job));
  return future;
}

}  // namespace

HandoverState save_state(Service& service) {
  // If the handover fails, clients reclaim on the basis of these records.
  service.state_manager.save_records();
  std::vector<std::shared_ptr<state::LockMirror>> mirrors;
  snapshot::Snapshot taken = service.state_manager.change([&](const state::Tables& tables) {
    for (const auto& [key, file] : tables.files) {
      mirrors.push_back(file.mirror);
    }
    return snapshot::take(tables, std::chrono::steady_clock::now());
  });
  HandoverState saved_state;
  if (taken.clients.empty()) {
    return saved_state;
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
    std::this_thread::sleep_for(kStampGrain);  // So that the next write gives a different mtime.
  }
  const Message encoded = nfs::encode(taken);
  saved_state.state.assign(encoded.stream.bytes().begin(), encoded.stream.bytes().end());
  return saved_state;
}

Result<RestoredCounts> restore_state(Service& service, HandoverState& saved_state) {
  const Result<snapshot::Snapshot> parsed = snapshot::parse(saved_state.state);
  if (!parsed) {
    return parsed.error();
  }
  RestoredCounts counts{.clients = parsed->clients.size(),
                        .delegations = parsed->delegations.size()};
  std::map<std::uint64_t, std::vector<RestoredFile>> by_queue;
  std::vector<std::pair<const snapshot::File*, std::shared_ptr<state::LockMirror>>> locked;
  const Result<void> restored =
      service.state_manager.change([&](state::Tables& tables) -> Result<void> {
        if (auto done = snapshot::restore(tables, *parsed, std::chrono::steady_clock::now());
            !done) {
          return done;
        }
        for (const snapshot::File& file : parsed->files) {
          if (!tables.files.contains(file.handle)) {
            continue;
          }
          counts.opens += tables.files.at(file.handle).opens.size();
          const RestoredFile& kept =
              by_queue[file.queue_id].emplace_back(restored_file_of(tables, file));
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
    counts.never_unlocked += find_descriptor(service, saved_state, *file, *mirror) ? 1U : 0U;
  }
  const TimePoint deadline = std::chrono::steady_clock::now() + kRelockTimeout;
  std::vector<std::future<void>> queues;
  queues.reserve(by_queue.size());
  for (auto& [queue_id, files] : by_queue) {
    queues.push_back(reopen_on_queue(service, queue_id, std::move(files)));
  }
  for (const std::future<void>& queue_id : queues) {
    queue_id.wait_until(deadline);
  }
  // After the locks, whose descriptors would break these leases.
  for (const std::future<void>& queue_id : lease_again(service, parsed->delegations)) {
    queue_id.wait_until(deadline + kRelockTimeout);
  }
  return counts;
}

}  // namespace rpcrdma::server::v4
