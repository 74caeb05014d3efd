#include "client/inode/inode.hpp"

#include <algorithm>

#include "client/dir/dentry_policy.hpp"
#include "client/locks/file_locks.hpp"

namespace rpcrdma::client {

Inode::Inode(InodeTable& owner, Context& context, NodeId number, FileHandle file,
             const Attributes& attributes, Record inherited)
    : nodeid(number),
      handle(std::move(file)),
      saved(std::move(inherited)),
      cache(context, attributes, &saved),
      table_(owner) {
  if (!saved) {
    journal().save(saved, RecordKind::inode, SavedAttributes{attributes}, nodeid, handle);
  }
  table_.inodes_.emplace(handle, this);
}

Journal& Inode::journal() const noexcept { return table_.context_.journal(); }

void Inode::save_state() {
  journal().save(saved_state, RecordKind::inode_state, nodeid, unlinked, lock_losses,
                 writeback_errors());
}

Inode::~Inode() {
  drop_own_dentry();
  if (const auto found = table_.inodes_.find(handle);
      found != table_.inodes_.end() && found->second == this) {
    table_.inodes_.erase(found);
  }
  if (cache.delegation()) {
    cache.delegation()->give_back();
  }
}

Attributes Inode::attributes() const {
  Attributes attributes = cache.get();
  if (writes) {
    attributes.size = std::max(attributes.size, writes->end());
    writes->apply_deferred(attributes);
  }
  return attributes;
}

AsyncResult<void> Inode::make_stable(Interruption* interruption) const {
  if (!writes) {
    co_return {};
  }
  co_return co_await writes->flush(interruption, Stability::stable);
}

AsyncResult<void> Inode::send_deferred_change(Interruption* interruption) const {
  if (!has_deferred_change()) {
    co_return {};
  }
  co_return co_await make_stable(interruption);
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
    dentries_->clear(DentryCache::Keep::vouched_for);
  }
  return *dentries_;
}

void Inode::drop_own_dentry() const {
  if (own_dentry.cache != nullptr) {
    own_dentry.cache->forget(own_dentry.position->first);
  }
}

void Inode::add_kernel_dentry(KernelDentry dentry, TimePoint now) {
  const InodePtr directory = dentry.directory.lock();
  const auto same = std::ranges::find_if(kernel_dentries, [&](const KernelDentry& old) {
    return old.name == dentry.name && old.directory.lock() == directory;
  });
  if (same != kernel_dentries.end()) {
    dentry.saved = std::move(same->saved);
    kernel_dentries.erase(same);
  } else {
    journal().save(dentry.saved, RecordKind::kernel_dentry, nodeid, directory->nodeid, dentry.name);
  }
  dentry.saved.set_word(static_cast<std::uint64_t>(dentry.until.time_since_epoch().count()));
  std::erase_if(kernel_dentries, [now](const KernelDentry& old) { return old.until <= now; });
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

InodeTable::InodeTable(Context& context, const LookupResult& root) : context_(context) {
  inherit_inodes();
  inherit_kernel_dentries();
  root_ = inherited(kRootNodeId);
  if (!root_) {
    root_ = intern(root.handle, root.attributes, context.next_time());
  }
}

void InodeTable::inherit_inodes() {
  const TimePoint now = context_.scheduler.now();
  for (Record& record : context_.journal().inherit(RecordKind::inode)) {
    SavedAttributes last;
    NodeId nodeid = 0;
    FileHandle handle;
    record.read(last, nodeid, handle);
    inodes_.erase(handle);  // The server has reused the handle: see intern().
    const auto inode = std::make_shared<Inode>(*this, context_, nodeid, std::move(handle),
                                               last.attributes, std::move(record));
    inode->cache.expire();
    inode->kernel_dentries_expire = now + kMaxDentryLifetime;
    last_nodeid_ = std::max(last_nodeid_, nodeid);
    inherited_.emplace(nodeid, inode);
  }
}

/// They get an old generation, so the next open asks the server whether the name is still the
/// file's.
void InodeTable::inherit_kernel_dentries() {
  for (Record& record : context_.journal().inherit(RecordKind::kernel_dentry)) {
    NodeId nodeid = 0;
    NodeId directory = 0;
    std::string name;
    record.read(nodeid, directory, name);
    const TimePoint until(Duration(static_cast<Duration::rep>(record.word())));
    if (const InodePtr file = inherited(nodeid); file && until > context_.scheduler.now()) {
      file->kernel_dentries.push_back({inherited(directory), std::move(name),
                                       file->cache.generation() - 1, until, std::move(record)});
    }
  }
}

InodePtr InodeTable::inherited(NodeId nodeid) const {
  const auto found = inherited_.find(nodeid);
  return found != inherited_.end() ? found->second : nullptr;
}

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
