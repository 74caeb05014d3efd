#include "server/filecache/held_files.hpp"

#include "support/descriptor_shares.hpp"

namespace rpcrdma::storage {

class HeldFile {
 public:
  HeldFile(std::shared_ptr<HeldFiles> all, Handle handle, Inode file)
      : all_(std::move(all)), handle_(std::move(handle)), file_(std::move(file)) {
    ++all_->count_;
  }
  HeldFile(const HeldFile&) = delete;
  HeldFile& operator=(const HeldFile&) = delete;

  ~HeldFile() {
    --all_->count_;
    HeldFiles::Stripe& stripe = all_->stripe_of(handle_);
    const std::lock_guard lock(stripe.mutex);
    const auto found = stripe.files.find(handle_);
    if (found != stripe.files.end() && found->second.expired()) {
      stripe.files.erase(found);
    }
  }

  const Inode& inode() const noexcept { return file_; }

 private:
  std::shared_ptr<HeldFiles> all_;
  Handle handle_;
  Inode file_;
};

std::shared_ptr<const HeldFile> HeldFiles::hold(HandleView handle, const Inode& file) {
  static const std::size_t most = descriptor_shares().held_files;
  Handle key(handle.begin(), handle.end());
  Stripe& stripe = stripe_of(handle);
  const std::lock_guard lock(stripe.mutex);
  if (count_ >= most && !stripe.files.contains(key)) {
    return nullptr;
  }
  std::weak_ptr<const HeldFile>& known = stripe.files[key];
  std::shared_ptr<const HeldFile> held = known.lock();
  if (!held) {
    known = held = std::make_shared<HeldFile>(shared_from_this(), std::move(key), file);
  }
  return held;
}

ErrnoOr<Inode> HeldFiles::find(HandleView handle) {
  std::shared_ptr<const HeldFile> held;
  {
    Stripe& stripe = stripe_of(handle);
    const std::lock_guard lock(stripe.mutex);
    const auto found = stripe.files.find({handle.begin(), handle.end()});
    held = found != stripe.files.end() ? found->second.lock() : nullptr;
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
