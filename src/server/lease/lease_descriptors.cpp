#include "server/lease/lease_descriptors.hpp"

#include <algorithm>
#include <csignal>

#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {

LeaseDescriptors::LeaseDescriptors(std::size_t limit)
    : most_at_hand_(std::clamp<std::size_t>(limit / 64, 2, 2 * DescriptorShelf::kMaxBatch)),
      most_on_a_shelf_(std::max<std::size_t>(limit, 8) - 8),
      batch_(most_at_hand_ / 2) {}

int LeaseDescriptors::signal_of(std::uint32_t table) { return SIGRTMIN + static_cast<int>(table); }

std::uint32_t LeaseDescriptors::find_shelf() {
  for (std::uint32_t index = 0; index < kMaxShelves; ++index) {
    if (index == shelves_.size()) {
      resume_own_identity();
      auto added = DescriptorShelf::open(channel_);
      if (!added) {
        break;
      }
      shelves_.push_back(std::move(added));
    }
    if (shelves_[index]->size() + batch_ <= most_on_a_shelf_) {
      return index + 1;
    }
  }
  return 0;
}

bool LeaseDescriptors::make_room(std::vector<InodeKey>& broken) {
  if (at_hand_.size() < most_at_hand_) {
    return true;
  }
  const std::uint32_t table = find_shelf();
  if (table == 0) {
    return false;
  }
  std::vector<KernelLease*> oldest;
  std::vector<int> descriptors;
  for (auto next = at_hand_.begin(); oldest.size() < batch_; ++next) {
    oldest.push_back(next->second);
    descriptors.push_back(next->second->number);
  }
  const auto numbers = shelves_[table - 1]->put(descriptors, [&](std::size_t index, int number) {
    // A break that came before this has been signalled under a number that will name nothing.
    const KernelLease& lease = *oldest[index];
    if (!set_lease(number, lease.access, signal_of(table)) ||
        !is_lease_intact(number, lease.access)) {
      broken.push_back(lease.key);
    }
  });
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    KernelLease& lease = *oldest[index];
    at_hand_.erase(lease.serial);
    by_place_.erase(place_of(lease.table, lease.number));
    lease.table = table;
    lease.number = numbers[index];
    by_place_[place_of(table, lease.number)] = &lease;
    const std::lock_guard lock(lease.mutex);
    lease.descriptor = nullptr;
  }
  return !numbers.empty();
}

void LeaseDescriptors::add(KernelLease& lease) {
  lease.table = 0;
  lease.number = lease.descriptor->get();
  by_place_[place_of(0, lease.number)] = &lease;
}

void LeaseDescriptors::settle(KernelLease& lease) {
  at_hand_[lease.serial = ++last_serial_] = &lease;
}

SharedFd LeaseDescriptors::remove(KernelLease& lease) {
  UniqueFd taken = lease.table != 0 ? shelves_[lease.table - 1]->take(lease.number) : UniqueFd();
  forget(lease);
  SharedFd lent = fetch(lease);
  return lent || !taken ? lent : std::make_shared<const UniqueFd>(std::move(taken));
}

void LeaseDescriptors::forget(KernelLease& lease) {
  by_place_.erase(place_of(lease.table, std::exchange(lease.number, -1)));
  at_hand_.erase(lease.serial);
}

SharedFd LeaseDescriptors::fetch(KernelLease& lease) {
  const std::lock_guard lock(lease.mutex);
  SharedFd descriptor = lease.lent.lock();
  if (!descriptor && lease.table != 0 && lease.number >= 0) {
    if (UniqueFd copy = shelves_[lease.table - 1]->copy(lease.number)) {
      lease.lent = descriptor = std::make_shared<const UniqueFd>(std::move(copy));
    }
  }
  return descriptor;
}

KernelLease* LeaseDescriptors::signalled(int signal, int number) const {
  const auto found =
      by_place_.find(place_of(static_cast<std::uint32_t>(signal - SIGRTMIN), number));
  return found == by_place_.end() ? nullptr : found->second;
}

}  // namespace rpcrdma::storage
