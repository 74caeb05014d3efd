#include "client/inode/inode.hpp"

#include <algorithm>

#include "client/locks/file_locks.hpp"

namespace rpcrdma::client {

Inode::Inode(InodeTable& owner, Context& context, NodeId number, FileHandle file,
             const Attributes& attributes)
    : nodeid(number), handle(std::move(file)), cache(context, attributes), table_(owner) {
  table_.inodes_.emplace(handle, this);
}

Inode::~Inode() {
  drop_own_dentry();
  if (const auto found = table_.inodes_.find(handle);
      found != table_.inodes_.end() && found->second == this) {
    table_.inodes_.erase(found);
  }
}

Attributes Inode::attributes() const {
  Attributes attributes = cache.get();
  if (writes) {
    attributes.size = std::max(attributes.size, writes->end());
  }
  return attributes;
}

AsyncResult<void> Inode::make_stable(Interruption* interruption) const {
  if (!writes) {
    co_return {};
  }
  co_return co_await writes->flush(interruption, Stability::stable);
}

AsyncResult<void> Inode::make_mapped_stable(Interruption* interruption, PageCache* pages,
                                            PageCache::InodeLock lock, pid_t user) {
  if (pages != nullptr && mappable_opens > 0) {
    co_await pages->write_back(interruption, *this, lock, user);
    if (interrupted(interruption)) {
      co_return FileError{EINTR};
    }
  }
  co_return co_await make_stable(interruption);
}

DentryCache& Inode::dentries() {
  if (!dentries_) {
    dentries_ = std::make_unique<DentryCache>(*this, table_.negative_dentries_);
  }
  if (std::exchange(dentries_generation_, cache.generation()) != cache.generation()) {
    dentries_->clear();
  }
  return *dentries_;
}

void Inode::drop_own_dentry() const {
  if (own_dentry.cache != nullptr) {
    own_dentry.cache->forget(own_dentry.position->first);
  }
}

void Inode::add_kernel_dentry(KernelDentry dentry, TimePoint now) {
  std::erase_if(kernel_dentries, [now](const KernelDentry& old) { return old.until <= now; });
  remove_kernel_dentry(*dentry.directory.lock(), dentry.name);
  // A file may have thousands of links. Beyond this many, an open may reach it through an outdated
  // dentry unnoticed.
  constexpr std::size_t kMaxKernelDentries = 16;
  if (kernel_dentries.size() == kMaxKernelDentries) {
    kernel_dentries.erase(kernel_dentries.begin());
  }
  kernel_dentries.push_back(std::move(dentry));
}

void Inode::remove_kernel_dentry(const Inode& directory, std::string_view name) {
  std::erase_if(kernel_dentries, [&](const KernelDentry& dentry) {
    return dentry.name == name && dentry.directory.lock().get() == &directory;
  });
}

InodeTable::InodeTable(Context& context, const LookupResult& root)
    : context_(context), root_(intern(root.handle, root.attributes, context.next_time())) {}

/// A mount has one device number, so the file ids of the server's other file systems are mixed with
/// their fsid. An odd multiplier keeps different fsids different, and spreads them to the high
/// bits, which file ids seldom use.
std::uint64_t InodeTable::inode_number(std::uint64_t file_id, std::uint64_t file_system) const {
  constexpr std::uint64_t kSpread = 0x9e37'79b9'7f4a'7c15;
  return file_id ^ ((file_system ^ root_->cache.get().file_system) * kSpread);
}

InodePtr InodeTable::intern(const FileHandle& handle, const Attributes& attributes,
                            LogicalTime asked) {
  const auto found = inodes_.find(handle);
  if (found != inodes_.end()) {
    Inode& known = *found->second;
    if (!known.cache.is_other_file(attributes)) {
      known.cache.observe(attributes, asked);
      return known.shared_from_this();
    }
    known.cache.changed();
    known.drop_own_dentry();
    inodes_.erase(found);
  }
  auto inode = std::make_shared<Inode>(*this, context_, ++last_nodeid_, handle, attributes);
  inode->cache.confirm(asked);
  return inode;
}

InodePtr InodeTable::find(const FileHandle& handle) const {
  const auto found = inodes_.find(handle);
  return found != inodes_.end() ? found->second->shared_from_this() : nullptr;
}

}  // namespace rpcrdma::client
