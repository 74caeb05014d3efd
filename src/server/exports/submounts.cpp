#include "server/exports/submounts.hpp"

#include <fcntl.h>

#include "server/exports/volume_id.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::storage {
namespace {

Outcome<Node> open_across(const Node& directory, const std::string& name) {
  return Node::adopt(
      ::openat(directory.fd(), name.c_str(), O_PATH | O_NOFOLLOW | O_DIRECTORY | O_CLOEXEC));
}

bool same_mounted_directory(const Node& one, const Node& other) {
  return one.same_file(other) && one.mount == other.mount;
}

}  // namespace

Outcome<Branches::Trail> Branches::find(HandleIndex& index, BranchId id, std::size_t depth) {
  const auto junction = index.junction(trunk_.id(), id);
  if (!junction || !*junction || depth > kMaxDepth) {
    return junction ? Errno{ESTALE} : junction.error();
  }
  const auto& [above, directory_id, name] = **junction;
  auto trail = above ? find(index, *above, depth + 1) : Trail{};
  if (!trail) {
    return trail;
  }
  Locator& locator = (trail->empty() ? trunk_ : *trail->back()).locator();
  const auto directory =
      locator.kind() == directory_id.kind ? locator.find(directory_id) : Errno{ESTALE};
  auto root = directory ? open_across(*directory, name) : directory.error();
  auto volume = root ? volume_at(index, id, std::move(*root)) : root.error();
  if (!volume) {
    const int number = volume.error().number;
    return Errno{number == ENOENT || number == ENOTDIR ? ESTALE : number};
  }
  trail->push_back(std::move(*volume));
  return trail;
}

Outcome<std::shared_ptr<Volume>> Branches::enter(HandleIndex& index, Volume& above,
                                                 const Node& directory, const std::string& name) {
  const auto root = open_across(directory, name);
  if (!root) {
    return root.error().number == ENOTDIR ? Errno{EXDEV} : root.error();
  }
  const auto id = lasting_id_of(*root);
  if (!id) {
    return Errno{EXDEV};
  }
  auto trail = find(index, *id);
  if (!trail && trail.error().number == ESTALE) {
    Sighting seen = above.locator().observe({}, directory);
    auto recorded = above.locator().identify(directory, {&seen, 1});
    if (recorded) {
      recorded = index.set_junction(trunk_.id(), *id, {above.branch(), *seen.id, name});
    }
    trail = recorded ? find(index, *id) : recorded.error();
  }
  if (!trail) {
    return trail.error().number == ESTALE ? Errno{EXDEV} : trail.error();
  }
  if (!same_mounted_directory(trail->back()->root(), *root)) {
    return Errno{EXDEV};
  }
  return trail->back();
}

Outcome<std::shared_ptr<Volume>> Branches::volume_at(HandleIndex& index, BranchId id, Node root) {
  const auto kept_at = [&](const Node& place) -> std::shared_ptr<Volume> {
    const auto found = kept_.find(id);
    if (found == kept_.end() || !same_mounted_directory(found->second.volume->root(), place)) {
      return nullptr;
    }
    found->second.used = Clock::now();
    return found->second.volume;
  };
  std::shared_ptr<Volume>
      replaced;  // Declared first, so that it closes after the lock is released.
  std::unique_lock lock(mutex_);
  if (auto volume = kept_at(root)) {
    return volume;
  }
  const bool full = kept_.size() >= kCapacity;
  lock.unlock();
  if (lasting_id_of(root) != id) {
    return Errno{ESTALE};
  }
  if (full && release_unused(Clock::now()) >= kCapacity) {
    return Errno{EAGAIN};
  }

  auto volume = trunk_.make_branch(std::move(root));
  const bool by_kernel = trunk_.locator().kind() == HandleKind::kernel;
  auto locator =
      by_kernel ? make_kernel_locator(volume->root(), FileId::kMaxSizeInBranch) : nullptr;
  std::string both_ids;
  append_u64(both_ids, trunk_.id());
  append_u64(both_ids, id);
  volume->use(locator ? std::move(locator)
                      : make_indexed_locator(volume->root(), digest(both_ids), index));
  lock.lock();
  if (auto earlier = kept_at(volume->root())) {
    lock.unlock();
    return earlier;
  }
  replaced = std::exchange(kept_[id], {volume, Clock::now()}).volume;
  sweeper_.request();
  return volume;
}

std::size_t Branches::release_unused(Clock::time_point limit) {
  Trail released;  // Declared first, so that they close after the lock is released.
  const std::lock_guard lock(mutex_);
  std::erase_if(kept_, [&](auto& entry) {
    const auto& [volume, used] = entry.second;
    const bool unused = volume.use_count() == 1 && used <= limit && volume->open_files().empty();
    if (unused) {
      released.push_back(volume);
    }
    return unused;
  });
  return kept_.size();
}

}  // namespace rpcrdma::storage
