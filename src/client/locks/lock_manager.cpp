#include "client/locks/lock_manager.hpp"

#include <memory>

namespace rpcrdma::client {

LockManager::LockManager(Context& context, LockOps& lock_ops, OpenOps& open_ops, InodeTable& inodes,
                         AttributeRevalidator& attributes)
    : context_(context),
      lock_ops_(lock_ops),
      open_ops_(open_ops),
      inodes_(inodes),
      attributes_(attributes) {
  lock_ops_.on_lost_locks(
      [this](const FileHandle& file, std::string_view cause) { note_lost_locks(file, cause); });
}

FileLocks& LockManager::of(Inode& inode) {
  if (!inode.locks) {
    inode.locks = std::make_unique<FileLocks>(
        context_, lock_ops_, open_ops_, inode, [this, &inode](const Caller& caller) {
          return attributes_.revalidate_size(caller, inode, AnswerSource::server);
        });
  }
  return *inode.locks;
}

void LockManager::inherit(const InheritedFiles& files, std::set<OpenState>& in_use) {
  std::map<LockOwner, std::vector<Record>> ranges;
  for (Record& record : context_.journal().inherit(RecordKind::lock_range)) {
    LockOwner owner = 0;
    record.read(owner);
    ranges[owner].push_back(std::move(record));
  }
  for (Record& record : context_.journal().inherit(RecordKind::lock_holder)) {
    FileLocks::SavedHolder saved;
    record.read(saved);
    context_.last_lock_owner = std::max(context_.last_lock_owner, saved.owner);
    for (const std::optional<Caller>& open : {saved.shared_open, saved.exclusive_open}) {
      in_use.insert(open ? open->open_state : 0);
    }
    if (const InodePtr inode = inodes_.inherited(saved.nodeid)) {
      of(*inode).inherit(saved, std::move(record), ranges[saved.owner], files);
    }
  }
}

void LockManager::note_lost_locks(const FileHandle& file, std::string_view cause) {
  if (const InodePtr inode = inodes_.find(file); inode && inode->locks) {
    inode->locks->lose(cause);
  }
}

}  // namespace rpcrdma::client
