// The part of FileCache that keeps the inodes which NFSv4 opens refer to.

#include "server/filecache/held_file.hpp"

#include "server/filecache/file_cache.hpp"
#include "support/descriptor_shares.hpp"

namespace rpcrdma::storage {
namespace {

/// Over all exports.
std::atomic<std::size_t> held_descriptors;

}  // namespace

class HeldFile {
 public:
  HeldFile(std::weak_ptr<FileCache::Stripe> stripe, FileId id, Inode inode)
      : stripe_(std::move(stripe)), id_(std::move(id)), inode_(std::move(inode)) {
    ++held_descriptors;
  }
  HeldFile(const HeldFile&) = delete;
  HeldFile& operator=(const HeldFile&) = delete;

  ~HeldFile() {
    --held_descriptors;
    if (const auto stripe = stripe_.lock()) {
      const std::lock_guard lock(stripe->mutex);
      const auto found = stripe->held.find(id_);
      if (found != stripe->held.end() && found->second.expired()) {
        stripe->held.erase(found);
      }
    }
  }

  const Inode& inode() const noexcept { return inode_; }

 private:
  std::weak_ptr<FileCache::Stripe> stripe_;
  FileId id_;
  Inode inode_;
};

std::shared_ptr<const HeldFile> FileCache::hold(const FileId& id, const Inode& inode) {
  static const std::size_t most = descriptor_shares().held_files;
  Stripe& stripe = stripe_of(id);
  const std::lock_guard lock(stripe.mutex);
  if (held_descriptors >= most && !stripe.held.contains(id)) {
    return nullptr;
  }
  std::weak_ptr<const HeldFile>& known = stripe.held[id];
  std::shared_ptr<const HeldFile> held = known.lock();
  if (!held) {
    known = held =
        std::make_shared<HeldFile>(std::shared_ptr<Stripe>(stripes_, &stripe), id, inode);
  }
  return held;
}

ErrnoOr<Inode> FileCache::find_held(const FileId& id) const {
  std::shared_ptr<const HeldFile> held;  // Declared first, so that it closes after the unlock.
  {
    Stripe& stripe = stripe_of(id);
    const std::lock_guard lock(stripe.mutex);
    const auto found = stripe.held.find(id);
    held = found != stripe.held.end() ? found->second.lock() : nullptr;
  }
  if (!held) {
    return Errno{ESTALE};
  }
  Inode inode = held->inode();
  if (const auto seen = inode.refresh(); !seen) {
    return seen.error().number == ENOENT ? Errno{ESTALE} : seen.error();
  }
  return inode;
}

}  // namespace rpcrdma::storage
