#include "server/exports/submounts.hpp"

#include <fcntl.h>

#include "server/exports/export_id.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::storage {
namespace {

ErrnoOr<Inode> open_across(const Inode& directory, const std::string& name) {
  return Inode::adopt(
      ::openat(directory.fd(), name.c_str(), O_PATH | O_NOFOLLOW | O_DIRECTORY | O_CLOEXEC));
}

bool same_mounted_directory(const Inode& one, const Inode& other) {
  return one.same_file(other) && one.mount == other.mount;
}

}  // namespace

ErrnoOr<Submounts::Chain> Submounts::find(HandleIndex& index, SubmountId id, std::size_t depth) {
  const auto submount_point = index.submount_point(parent_.id(), id);
  if (!submount_point || !*submount_point || depth > kMaxDepth) {
    return submount_point ? Errno{ESTALE} : submount_point.error();
  }
  const auto& [above, directory_id, name] = **submount_point;
  auto chain = above ? find(index, *above, depth + 1) : Chain{};
  if (!chain) {
    return chain;
  }
  HandleResolver& resolver = (chain->empty() ? parent_ : *chain->back()).resolver();
  const auto directory =
      resolver.kind() == directory_id.kind ? resolver.find(directory_id) : Errno{ESTALE};
  auto root = directory ? open_across(*directory, name) : directory.error();
  auto exp = root ? export_at(index, id, std::move(*root)) : root.error();
  if (!exp) {
    const int number = exp.error().number;
    return Errno{number == ENOENT || number == ENOTDIR ? ESTALE : number};
  }
  chain->push_back(std::move(*exp));
  return chain;
}

ErrnoOr<std::shared_ptr<Export>> Submounts::enter(HandleIndex& index, Export& above,
                                                  const Inode& directory, const std::string& name) {
  const auto root = open_across(directory, name);
  if (!root) {
    return root.error().number == ENOTDIR ? Errno{EXDEV} : root.error();
  }
  const auto id = lasting_id_of(*root);
  if (!id) {
    return Errno{EXDEV};
  }
  auto chain = find(index, *id);
  if (!chain && chain.error().number == ESTALE) {
    ObservedFile seen = above.resolver().observe({}, directory);
    auto recorded = above.resolver().identify(directory, {&seen, 1});
    if (recorded) {
      recorded = index.set_submount_point(parent_.id(), *id, {above.submount(), *seen.id, name});
    }
    chain = recorded ? find(index, *id) : recorded.error();
  }
  if (!chain) {
    return chain.error().number == ESTALE ? Errno{EXDEV} : chain.error();
  }
  if (!same_mounted_directory(chain->back()->root(), *root)) {
    return Errno{EXDEV};
  }
  return chain->back();
}

ErrnoOr<std::shared_ptr<Export>> Submounts::export_at(HandleIndex& index, SubmountId id,
                                                      Inode root) {
  const auto kept_at = [&](const Inode& place) -> std::shared_ptr<Export> {
    const auto found = kept_.find(id);
    if (found == kept_.end() || !same_mounted_directory(found->second.exp->root(), place)) {
      return nullptr;
    }
    found->second.used = Clock::now();
    return found->second.exp;
  };
  std::shared_ptr<Export>
      replaced;  // Declared first, so that it closes after the lock is released.
  std::unique_lock lock(mutex_);
  if (auto exp = kept_at(root)) {
    return exp;
  }
  const bool full = kept_.size() >= kCapacity;
  lock.unlock();
  if (lasting_id_of(root) != id) {
    return Errno{ESTALE};
  }
  if (full && release_unused(Clock::now()) >= kCapacity) {
    return Errno{EAGAIN};
  }

  auto exp = parent_.make_submount(std::move(root));
  const bool by_kernel = parent_.resolver().kind() == HandleKind::kernel;
  auto resolver =
      by_kernel ? make_kernel_resolver(exp->root(), FileId::kMaxSizeInSubmount) : nullptr;
  std::string both_ids;
  append_u64(both_ids, parent_.id());
  append_u64(both_ids, id);
  exp->use(resolver ? std::move(resolver)
                    : make_indexed_resolver(exp->root(), digest(both_ids), index));
  lock.lock();
  if (auto earlier = kept_at(exp->root())) {
    lock.unlock();
    return earlier;
  }
  replaced = std::exchange(kept_[id], {exp, Clock::now()}).exp;
  sweeper_.request();
  return exp;
}

std::size_t Submounts::release_unused(Clock::time_point limit) {
  Chain released;  // Declared first, so that they close after the lock is released.
  const std::lock_guard lock(mutex_);
  std::erase_if(kept_, [&](auto& entry) {
    const auto& [exp, used] = entry.second;
    const bool unused = exp.use_count() == 1 && used <= limit && !exp->files().any_open_for_io();
    if (unused) {
      released.push_back(exp);
    }
    return unused;
  });
  return kept_.size();
}

}  // namespace rpcrdma::storage
