#include "client/fuse/shared.hpp"

#include <algorithm>

#include "client/fuse/kernel/process_state.hpp"

namespace rpcrdma::mount {

void FileHandle::note_user(pid_t thread) {
  constexpr std::size_t kMaxUsers = 8;
  if (!file->is_mappable() || std::ranges::find(users, thread) != users.end()) {
    return;
  }
  if (users.size() == kMaxUsers) {
    users.pop_back();
    resolved_users = std::min(resolved_users, users.size());
  }
  users.push_back(thread);
}

std::span<const pid_t> FileHandle::processes() {
  for (; resolved_users < users.size(); ++resolved_users) {
    users[resolved_users] = read_process_id(users[resolved_users]);
  }
  return users;
}

void Shared::note_direct(FileHandle& handle) {
  if (!std::exchange(handle.direct, true)) {
    cache.note_direct_open(*handle.inode);
  }
}

void Shared::lend(const client::Node& parent, std::string_view name, const client::NodePtr& node) {
  inodes.lend(node);
  // Without the kernel's checks, a file can be used with no request that would collect an error.
  if (node->is_directory() || (S_ISREG(node->cache.get().mode) && files.kernel_checks_access() &&
                               files.lookup_may_fail(parent))) {
    held_names.note(parent.id, name, node->id);
  }
}

void Shared::close_handle(std::uint64_t number) {
  if (auto entry = handles.extract(number)) {
    FileHandle& handle = entry.mapped();
    cache.closed(handle.inode, *handle.file, handle.direct);
    files.release(std::move(handle.file));
  }
}

void Shared::forget(client::NodeId id, std::uint64_t lookups) {
  const InodePtr inode = inodes.find(id);
  inodes.take_back(id, lookups);
  if (inode && inode->lookups == 0) {
    cache.forget(*inode->node);
    held_names.forget(id);
  }
}

void Shared::interrupt_all() {
  ending = true;
  watchdog.interrupt_all();
  background.interrupt_all();
}

client::Async<void> Shared::finish() {
  interrupt_all();
  co_await operations.join();
  co_await background.join();
  retries.clear();
  while (!handles.empty()) {
    close_handle(handles.begin()->first);
  }
  listings.clear();
  inodes.clear();
}

}  // namespace rpcrdma::mount
