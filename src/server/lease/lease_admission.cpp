// Which calls conflict with a lease (RFC 8881 §10.4), and what a call needs in order to use a
// leased file without breaking the kernel's lease.

#include <algorithm>

#include "server/exports/admission.hpp"
#include "server/lease/lease_table.hpp"

namespace rpcrdma::storage {
namespace {

struct UseTraits {
  Access conflicts = Access::none;  ///< Reading conflicts with a write lease, writing with any.
  Access opens = Access::none;      ///< What it may need a descriptor for.
  std::uint32_t events = 0;         ///< What inotify may report of it.
};

constexpr UseTraits traits_of(Use use) {
  switch (use) {
    case Use::reopen:
      break;
    case Use::open_for_reading:
      return {Access::read};
    case Use::open_for_writing:
      return {Access::write};
    case Use::flush:
      return {Access::none, Access::read};
    case Use::read:
      return {Access::read, Access::read};
    case Use::lock_exclusively:
      return {Access::write, Access::write};
    case Use::write:
      return {Access::write, Access::write, IN_MODIFY};
    case Use::resize:
      return {Access::write, Access::write, IN_MODIFY | IN_ATTRIB};
    case Use::set_attributes:
      return {Access::write, Access::read, IN_MODIFY | IN_ATTRIB};
    case Use::link:
      return {Access::write, Access::read, IN_ATTRIB};
    case Use::unlink:
      return {Access::write, Access::none, IN_ATTRIB};
    case Use::rename:
      return {Access::write, Access::none, IN_MOVE_SELF};
  }
  return {};
}

bool is_own_holding(const LeasedFile::Holding& holding, const NfsCaller& caller, ExportId through) {
  return holding.holder.client == caller.client && holding.export_id == through;
}

Errno wait_for(const NfsCaller& caller, std::shared_ptr<Wakeup> awaited) {
  if (Admission* const admission = caller.admission.get()) {
    admission->awaited = std::move(awaited);
  }
  return {EAGAIN};
}

}  // namespace

std::shared_ptr<Wakeup> LeaseTable::await_reclaims(bool awaits) {
  const std::lock_guard lock(reclaims_mutex_);
  awaits_reclaims_ = awaits;
  return std::exchange(reclaims_ended_, awaits ? std::make_shared<Wakeup>() : nullptr);
}

/// A holder flushes at close, so a reader misses nothing. New locks wait for grace anyway, and
/// whoever has the file open for writing has reclaimed that, or has waited here.
std::shared_ptr<Wakeup> LeaseTable::reclaims_awaited(const NfsCaller& caller, const Inode& file,
                                                     Use use) {
  if (!awaits_reclaims_ || traits_of(use).conflicts != Access::write ||
      use == Use::lock_exclusively || includes(caller.open, Access::write) ||
      !marks_.was_marked(file.attributes.ino)) {
    return nullptr;
  }
  const std::lock_guard lock(reclaims_mutex_);
  return reclaims_ended_;
}

ErrnoOr<LeasePass> LeaseTable::admit(const NfsCaller& caller, const Target& target, Use use) {
  const UseTraits traits = traits_of(use);
  const InodeKey key = InodeKey::of(target.inode);
  const auto is_own = [&](const auto& holding) {
    return is_own_holding(holding, caller, target.export_id);
  };
  std::shared_ptr<Wakeup> reclaims = reclaims_awaited(caller, target.inode, use);
  Stripe& stripe = stripe_of(key.ino);
  std::unique_lock lock(stripe.mutex);
  const auto found = stripe.files.find(key);
  const auto file = found != stripe.files.end() ? found->second : nullptr;
  const bool is_holder = file && std::ranges::any_of(file->holdings, is_own);
  if (reclaims && !(is_holder && file->access == Access::write)) {
    return wait_for(caller, std::move(reclaims));
  }
  if (file && traits.conflicts != Access::none && !(is_holder && file->holdings.size() == 1) &&
      (traits.conflicts == Access::write || file->access == Access::write)) {
    Holders recalled;
    for (LeasedFile::Holding& holding : file->holdings) {
      if (!is_own(holding)) {
        note_contention(stripe, *file);
        if (!std::exchange(holding.is_recalled, true)) {
          recalled.push_back(holding.holder);
        }
      }
    }
    file->returned = file->returned ? file->returned : std::make_shared<Wakeup>();
    const Errno waits = wait_for(caller, file->returned);
    lock.unlock();
    tell(recalled, RecallCause::call);
    return waits;
  }
  LeasePass pass;
  pass.table_ = this;
  pass.key_ = key;
  pass.modifies_ = traits.conflicts == Access::write;
  pass.file_ = file;
  stripe.passes.emplace_back(key, pass.modifies_);
  lock.unlock();
  if (file) {
    prepare_pass(pass, target, use, is_holder);
  }
  return pass;
}

void LeaseTable::prepare_pass(LeasePass& pass, const Target& target, Use use, bool is_holder) {
  const UseTraits traits = traits_of(use);
  LeasedFile& file = *pass.file_;
  if (is_holder && !file.is_used) {
    file.is_used = true;
  }
  if (traits.opens == Access::write) {
    allow_writing(file, target);
  }
  const std::lock_guard transition(file.transition);
  pass.is_writable_ = file.kernel.access == Access::write;
  if (traits.opens != Access::none && pass.is_writable_) {
    pass.descriptor_ = monitor_.descriptor(file.kernel);
  } else if (use == Use::read) {
    const std::lock_guard lock(file.kernel.mutex);
    pass.descriptor_ = file.kernel.lent.lock();
  }
  if (traits.events != 0) {
    pass.events_ = traits.events;
    pass.inode_ = target.inode.descriptor;
    LeaseMonitor::begin_own_change(file.kernel, traits.events);
  }
}

/// The holder of a read lease may write, but nothing can be open for writing under the kernel's.
/// If a write lease cannot take its place the write goes ahead all the same, since the holder may
/// be flushing in order to return the lease.
void LeaseTable::allow_writing(LeasedFile& file, const Target& target) {
  std::unique_lock transition(file.transition);
  if (file.kernel.access != Access::read) {
    return;
  }
  std::unique_lock lock(file.kernel.mutex);
  const ChangeStamp before = file.kernel.stamp;
  lock.unlock();
  monitor_.end(file.kernel);
  target.close_cached();
  const bool is_unbroken = monitor_.take(file.kernel, target.inode, Access::write) &&
                           ChangeStamp::of(target.inode.attributes) == before;
  transition.unlock();
  if (!is_unbroken) {
    recall_all(file.kernel.key, RecallCause::local_change);
  }
}

void LeaseTable::end_change(LeasedFile& file, std::uint32_t events, Inode inode) {
  inode.attributes.nlink = 1;
  monitor_.end_own_change(file.kernel, events, inode);
  if (inode.attributes.nlink > 0 || events != traits_of(Use::unlink).events) {
    return;
  }
  // The lease would keep the file's space in use.
  Holders holders;
  {
    const std::lock_guard lock(stripe_of(file.kernel.key.ino).mutex);
    file.is_closed = true;
    for (const LeasedFile::Holding& holding : file.holdings) {
      holders.push_back(holding.holder);
    }
  }
  retire(file);
  tell(holders, RecallCause::removed);
}

void LeaseTable::leave(InodeKey key, bool modifies) {
  Stripe& stripe = stripe_of(key.ino);
  const std::lock_guard lock(stripe.mutex);
  *std::ranges::find(stripe.passes, std::pair(key, modifies)) = stripe.passes.back();
  stripe.passes.pop_back();
}

std::optional<LeaseHolder> LeaseTable::other_writer(const NfsCaller& caller,
                                                    const FileStat& file) const {
  if (writers_at(file.ino) == 0) {
    return std::nullopt;
  }
  Stripe& stripe = stripe_of(file.ino);
  const std::lock_guard lock(stripe.mutex);
  for (auto next = stripe.files.lower_bound({file.ino});
       next != stripe.files.end() && next->first.ino == file.ino; ++next) {
    const LeasedFile& leased = *next->second;
    if (leased.access == Access::write && !leased.holdings.empty() &&
        !is_own_holding(leased.holdings.front(), caller, file.file_system)) {
      return leased.holdings.front().holder;
    }
  }
  return std::nullopt;
}

}  // namespace rpcrdma::storage
