// Granting, recalling and ending leases. lease_admission.cpp has what other calls do here.

#include "server/lease/lease_table.hpp"

#include <fcntl.h>

#include <algorithm>

#include "server/vfs/bytes.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kMaxContendedPerStripe = 4096;

std::uint64_t identity_of(const Inode& file) {
  const InodeKey key = InodeKey::of(file);
  const auto born = static_cast<std::uint64_t>(file.btime.seconds) << 32 | file.btime.nanoseconds;
  return key.ino * 0x9e37'79b9'7f4a'7c15 + key.dev * 0x100'0000'01b3 + born;
}

std::size_t hash_of_handle(HandleView handle) {
  return std::hash<std::string_view>()(as_text(handle));
}

auto is_held_by(LeaseHolder holder) {
  return [holder](const LeasedFile::Holding& holding) {
    return holding.holder.client == holder.client && holding.holder.number == holder.number;
  };
}

}  // namespace

LeaseTable::LeaseTable(const std::filesystem::path& state_directory, std::size_t descriptor_limit)
    : marks_(state_directory),
      monitor_(descriptor_limit, [this](InodeKey key, LeaseMonitor::Disturbance disturbance) {
        recall_all(key, disturbance == LeaseMonitor::Disturbance::opened
                            ? RecallCause::local_open
                            : RecallCause::local_change);
      }) {}

bool LeaseTable::is_contended(const Stripe& stripe, const LeasedFile& wanted) {
  const bool writes = wanted.access == Access::write;
  const auto recalled = stripe.contended.find(wanted.identity);
  return (recalled != stripe.contended.end() && (writes || recalled->second.bars_reading) &&
          Clock::now() < recalled->second.until) ||
         std::ranges::any_of(stripe.passes, [&](const auto& pass) {
           return pass.first == wanted.kernel.key && (writes || pass.second);
         });
}

/// A file that one client wrote and another now reads is no reason to deny read leases.
void LeaseTable::note_contention(Stripe& stripe, const LeasedFile& file) {
  if (stripe.contended.size() >= kMaxContendedPerStripe) {
    stripe.contended.clear();  // Those that are still contended cost one more recall.
  }
  stripe.contended[file.identity] = {Clock::now() + kContendedTime, file.access == Access::read};
}

std::shared_ptr<LeasedFile> LeaseTable::enter(const std::shared_ptr<LeasedFile>& fresh,
                                              const LeasedFile::Holding& holding, bool is_owed) {
  const InodeKey key = fresh->kernel.key;
  Stripe& stripe = stripe_of(key.ino);
  const std::lock_guard lock(stripe.mutex);
  if (!is_owed && is_contended(stripe, *fresh)) {
    return nullptr;
  }
  const auto [place, is_new] = stripe.files.try_emplace(key, fresh);
  LeasedFile& file = *place->second;
  if (is_new) {
    ++files_;
    writers_at(key.ino) += file.access == Access::write ? 1 : 0;
  } else if (file.access == Access::write || fresh->access == Access::write ||
             (file.is_closed && (!is_owed || file.holdings.empty()))) {
    return nullptr;
  }
  file.holdings.push_back(holding);
  file.holdings.back().is_recalled = file.is_closed;
  return place->second;
}

ErrnoOr<void> LeaseTable::take_kernel_lease(LeasedFile& file, const Target& target, Access access) {
  const auto taken = monitor_.take(file.kernel, target.inode, access);
  return !taken && taken.error().number == EAGAIN && target.close_cached()
             ? monitor_.take(file.kernel, target.inode, access)
             : taken;
}

ErrnoOr<std::shared_ptr<Lease>> LeaseTable::grant(const Target& target, HandleView handle,
                                                  LeaseHolder holder, Access access, bool is_owed) {
  const auto fresh = std::make_shared<LeasedFile>();
  fresh->access = access;
  fresh->identity = identity_of(target.inode);
  fresh->kernel.key = InodeKey::of(target.inode);
  std::unique_lock transition(fresh->transition);
  const auto file = enter(fresh, {holder, target.export_id, hash_of_handle(handle)}, is_owed);
  if (!file) {
    return Errno{EAGAIN};
  }
  ErrnoOr<void> taken;
  if (file == fresh) {
    // At a handover the earlier marks stand for the leases that have yet to be restored.
    file->is_marked = marks_.add(file->kernel.key.ino, awaits_reclaims_ || is_owed);
    taken = file->is_marked ? take_kernel_lease(*file, target, access) : Errno{ENOSPC};
  } else {
    transition = std::unique_lock(file->transition);
    taken = target.inode.refresh();
  }
  if (!taken) {
    const std::lock_guard lock(stripe_of(file->kernel.key.ino).mutex);
    file->is_closed = true;
  }
  transition.unlock();
  auto lease = std::make_shared<Lease>(*this, file, holder);
  return taken || is_owed ? ErrnoOr<std::shared_ptr<Lease>>(std::move(lease)) : taken.error();
}

ErrnoOr<Inode> LeaseTable::find_leased(const NfsCaller& caller, HandleView handle) {
  const auto is_callers = [&](const LeasedFile::Holding& holding) {
    return holding.holder.client == caller.client && holding.handle_hash == hash_of_handle(handle);
  };
  std::shared_ptr<LeasedFile> file;
  Stripe& stripe = stripe_of(caller.leased_ino);
  std::unique_lock lock(stripe.mutex);
  for (auto next = stripe.files.lower_bound({caller.leased_ino});
       next != stripe.files.end() && next->first.ino == caller.leased_ino; ++next) {
    file = std::ranges::any_of(next->second->holdings, is_callers) ? next->second : file;
  }
  lock.unlock();
  const Inode leased{.descriptor = file ? monitor_.descriptor(file->kernel) : nullptr};
  auto path = leased.descriptor ? leased.reopen(O_PATH) : Errno{ESTALE};
  return path ? Inode::adopt(path->release()) : path.error();
}

void LeaseTable::recall_through(Recaller recaller) {
  const std::lock_guard lock(recaller_mutex_);
  is_stopping_ = !recaller;
  recaller_ = std::move(recaller);
}

void LeaseTable::tell(const Holders& holders, RecallCause cause) {
  const std::shared_lock lock(recaller_mutex_);
  for (const LeaseHolder holder : recaller_ ? holders : Holders()) {
    recaller_(holder, cause);
  }
}

void LeaseTable::recall_all(InodeKey key, RecallCause cause) {
  Holders holders;
  Stripe& stripe = stripe_of(key.ino);
  std::unique_lock lock(stripe.mutex);
  if (const auto found = stripe.files.find(key); found != stripe.files.end()) {
    LeasedFile& file = *found->second;
    file.is_closed = true;
    note_contention(stripe, file);
    for (LeasedFile::Holding& holding : file.holdings) {
      holding.is_recalled = true;
      holders.push_back(holding.holder);
    }
  }
  lock.unlock();
  tell(holders, cause);
}

void LeaseTable::retire(LeasedFile& file) {
  const InodeKey key = file.kernel.key;
  std::unique_lock transition(file.transition);
  if (is_stopping_) {
    monitor_.abandon(file.kernel);
  } else {
    monitor_.end(file.kernel);
    if (std::exchange(file.is_marked, false)) {
      marks_.remove(key.ino);
    }
  }
  transition.unlock();
  Stripe& stripe = stripe_of(key.ino);
  std::unique_lock lock(stripe.mutex);
  if (const auto found = stripe.files.find(key);
      found != stripe.files.end() && found->second.get() == &file) {
    stripe.files.erase(found);
    --files_;
    writers_at(key.ino) -= file.access == Access::write ? 1 : 0;
  }
  const std::shared_ptr<Wakeup> returned = std::move(file.returned);
  lock.unlock();
  if (returned) {
    returned->fire();
  }
}

void LeaseTable::release(LeasedFile& file, LeaseHolder holder) {
  std::unique_lock lock(stripe_of(file.kernel.key.ino).mutex);
  std::erase_if(file.holdings, is_held_by(holder));
  if (file.holdings.empty()) {
    file.is_closed = true;
    lock.unlock();
    return retire(file);
  }
  // The last holder may itself be waiting for the others.
  const auto returned = file.holdings.size() == 1 ? std::move(file.returned) : nullptr;
  lock.unlock();
  if (returned) {
    returned->fire();
  }
}

bool LeaseTable::is_recalled(const LeasedFile& file, LeaseHolder holder) const {
  const std::lock_guard lock(stripe_of(file.kernel.key.ino).mutex);
  return file.is_closed || std::ranges::find_if(file.holdings, is_held_by(holder))->is_recalled;
}

}  // namespace rpcrdma::storage
