// A descriptor's name in the store is `lock-`, the file's handle in hex, `-`, and a random number.

#include "server/v4/recovery/stored_locks.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <charconv>

#include "server/filecache/cached_file.hpp"
#include "server/lease/kernel_lease.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::server::v4 {
namespace {

constexpr std::string_view kLockPrefix = "lock-";

std::string stored_name_for(const state::FileKey& file) {
  return fmt::format("{}{:02x}-{:016x}", kLockPrefix,
                     fmt::join(std::span(storage::octets(file), file.size()), ""),
                     storage::random_u64());
}

state::FileKey file_named_by(std::string_view name) {
  state::FileKey file;
  for (name.remove_prefix(kLockPrefix.size()); name.size() >= 2; name.remove_prefix(2)) {
    unsigned char byte = 0;
    if (std::from_chars(name.begin(), name.begin() + 2, byte, 16).ptr != name.begin() + 2) {
      break;
    }
    file.push_back(static_cast<char>(byte));
  }
  return file;
}

}  // namespace

StoredLocks::StoredLocks(std::shared_ptr<DescriptorStore> store, Function<bool()> awaits_locks)
    : store_(std::move(store)), awaits_locks_(std::move(awaits_locks)) {
  if (!store_) {
    return;
  }
  for (auto& [name, descriptor] : store_->take_earlier(kLockPrefix)) {
    storage::drop_lease(descriptor.get());  // Its break would be signalled to the last server.
    stored_.emplace(file_named_by(name),
                    Stored{.name = name,
                           .descriptor = storage::LockableFile(std::move(descriptor)),
                           .is_earlier = true});
  }
}

/// If a file has two stored descriptors, the writable one has taken over the other's locks.
StoredLocks::Stored* StoredLocks::find_free(const state::FileKey& file, bool exclusive) {
  Stored* found = nullptr;
  for (auto [next, end] = stored_.equal_range(file); next != end; ++next) {
    Stored& stored = next->second;
    if (stored.user.expired() && stored.descriptor.can_take(exclusive || found != nullptr)) {
      found = &stored;
    }
  }
  return found;
}

bool StoredLocks::attach_copy(Stored& stored, state::LockMirror& mirror) {
  UniqueFd copy(::fcntl(stored.descriptor.fd(), F_DUPFD_CLOEXEC, 0));
  if (!copy) {
    return false;
  }
  mirror.descriptor.emplace(std::move(copy));
  stored.user = mirror.stored = std::make_shared<bool>();
  mirror.has_earlier_locks = stored.is_earlier;
  stored.last_used = Clock::now();
  return true;
}

bool StoredLocks::attach_earlier(state::LockMirror& mirror, const state::FileKey& file) {
  const std::lock_guard lock(mutex_);
  Stored* const stored = find_free(file, false);
  return stored != nullptr && attach_copy(*stored, mirror);
}

void StoredLocks::attach(state::LockMirror& mirror, const state::FileKey& file,
                         storage::LockableFile opened) {
  const bool exclusive = opened.can_take(true);
  const bool awaits_locks = store_ && awaits_locks_();
  std::unique_lock lock(mutex_);
  if (Stored* const stored = find_free(file, exclusive);
      stored != nullptr && attach_copy(*stored, mirror)) {
    stored->is_earlier = mirror.has_earlier_locks = stored->is_earlier && awaits_locks;
    const bool keeps_locks = stored->is_earlier;
    lock.unlock();
    if (!keeps_locks) {
      (void)mirror.descriptor->release({});
    }
    return;
  }
  mirror.descriptor = std::move(opened);
  mirror.stored = nullptr;
  mirror.has_earlier_locks = false;
  UniqueFd copy(store_ && stored_.size() < kCapacity
                    ? ::fcntl(mirror.descriptor->fd(), F_DUPFD_CLOEXEC, 0)
                    : -1);
  if (!copy) {
    return;
  }
  const std::string name = stored_name_for(file);
  mirror.stored = std::make_shared<bool>();
  stored_.emplace(
      file, Stored{name, storage::LockableFile(std::move(copy)), mirror.stored, Clock::now()});
  lock.unlock();
  store_->store(name, mirror.descriptor->fd());
  sweeper_.request();
}

bool StoredLocks::sweep() {
  const bool awaits_locks = awaits_locks_();
  const Clock::time_point now = Clock::now();
  std::vector<Stored> idle;
  std::unique_lock lock(mutex_);
  for (auto next = stored_.begin(); next != stored_.end();) {
    Stored& stored = next->second;
    stored.last_used = stored.user.expired() ? stored.last_used : now;
    const bool goes =
        stored.user.expired() &&
        (stored.is_earlier ? !awaits_locks : now - stored.last_used >= storage::kIdleTime);
    if (goes) {
      idle.push_back(std::move(stored));
    }
    next = goes ? stored_.erase(next) : std::next(next);
  }
  const bool has_more = !stored_.empty();
  lock.unlock();
  for (Stored& stored : idle) {
    (void)stored.descriptor.release({});  // The store closes its copy in its own time.
    store_->remove(stored.name);
  }
  return has_more;
}

}  // namespace rpcrdma::server::v4
