#include "server/lease/lease.hpp"

#include <fcntl.h>

#include "server/lease/lease_table.hpp"

namespace rpcrdma::storage {

Lease::~Lease() { table_.release(*file_, holder_); }

bool Lease::is_recalled() const { return table_.is_recalled(*file_, holder_); }

ChangeStamp Lease::stamp() const {
  const std::lock_guard lock(file_->kernel.mutex);
  return file_->kernel.stamp;
}

bool Lease::was_used() const { return file_->is_used.exchange(false); }

LeasePass& LeasePass::operator=(LeasePass&& other) noexcept {
  std::swap(table_, other.table_);
  std::swap(key_, other.key_);
  std::swap(modifies_, other.modifies_);
  std::swap(file_, other.file_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(is_writable_, other.is_writable_);
  std::swap(events_, other.events_);
  std::swap(inode_, other.inode_);
  return *this;
}

LeasePass::~LeasePass() {
  if (table_ != nullptr) {
    descriptor_ = nullptr;
    end_change();
    table_->leave(key_, modifies_);
  }
}

ErrnoOr<UniqueFd> LeasePass::duplicate() const {
  UniqueFd copy(::fcntl(descriptor_->get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) {
    return last_errno();
  }
  const std::lock_guard lock(file_->kernel.mutex);
  file_->kernel.is_duplicated = true;
  return copy;
}

void LeasePass::end_change() {
  if (events_ != 0) {
    table_->end_change(*file_, std::exchange(events_, 0), {.descriptor = std::move(inode_)});
  }
}

}  // namespace rpcrdma::storage
