// Opening files for clients that keep opens and locks.

#include <fcntl.h>

#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

Outcome<void> judge_open(const Target& target, Access access, Scrutiny scrutiny) {
  const Node& file = target.node;
  if (scrutiny == Scrutiny::none ||
      (scrutiny == Scrutiny::owner_passes && file.attributes.uid == acting_uid(target.who))) {
    return {};
  }
  return act_as(target.who, [&]() -> Outcome<void> {
    // A client cannot run a program without reading it.
    if (includes(access, Access::read) && !file.permits(R_OK) && !file.permits(X_OK)) {
      return last_errno();
    }
    if (includes(access, Access::write) && !file.permits(W_OK)) {
      return last_errno();
    }
    return {};
  });
}

Outcome<Target> reach_regular(FileStore::State& state, const Caller& caller, HandleView file,
                              Intent intent) {
  auto target = state.reach(caller, file, intent);
  if (target && target->node.attributes.type != FileType::regular) {
    const bool is_link = target->node.attributes.type == FileType::symlink;
    return Errno{target->node.is_directory() ? EISDIR : (is_link ? ELOOP : EINVAL)};
  }
  return target;
}

}  // namespace

Outcome<OpenedFile> FileStore::open_file(const Caller& caller, HandleView file, Access access,
                                         Scrutiny scrutiny) {
  auto target = reach_regular(*state_, caller, file,
                              includes(access, Access::write) ? Intent::change : Intent::look);
  if (!target) {
    return target.error();
  }
  if (const auto allowed = judge_open(*target, access, scrutiny); !allowed) {
    return allowed.error();
  }
  return OpenedFile{target->volume.seen(target->node),
                    state_->held->hold(file, std::move(target->node))};
}

Outcome<LockableFile> FileStore::open_for_locks(const Caller& caller, HandleView file,
                                                Access access) {
  const auto target = reach_regular(*state_, caller, file, Intent::look);
  if (!target) {
    return target.error();
  }
  auto opened = target->volume.open_despite_mode(
      target->node, includes(access, Access::write) ? O_RDWR : O_RDONLY);
  if (!opened) {
    return opened.error();
  }
  return LockableFile(std::move(*opened));
}

}  // namespace rpcrdma::storage
