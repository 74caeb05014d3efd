// Making, linking, renaming and removing names.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstdio>

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

using IfExists = NewFile::IfExists;

/// A name in a directory that the caller's export lets it change.
struct Slot {
  Target directory;
  std::string name;

  int fd() const noexcept { return directory.node.fd(); }
  Link link() const noexcept { return {directory.node, name}; }
};

Outcome<Slot> reach_slot(FileStore::State& state, const Caller& caller, HandleView directory,
                         std::string_view name, Errno if_dots) {
  auto target = state.reach_directory(caller, directory, Intent::change);
  if (!target) {
    return target.error();
  }
  auto leaf = is_dot_or_dot_dot(name) ? if_dots : checked_name(name);
  if (!leaf) {
    return leaf.error();
  }
  return Slot{std::move(*target), std::move(*leaf)};
}

/// Runs `change` between two looks at the directory. It does not flush.
template <typename Change>
Outcome<Transition> change_directory(Target& directory, Change change) {
  const std::lock_guard changing(directory.volume.change_mutex(directory.node));
  const Attributes before = directory.volume.current(directory.node);
  if (const Outcome<void> changed = change(); !changed) {
    return directory.volume.noted(changed.error());
  }
  return Transition{before, directory.volume.changed(directory.node)};
}

/// Keeps a verifier in the two times, as values that every file system can store.
AttributeChanges verifier_times(std::uint64_t verifier) {
  const auto time = [](std::uint64_t half) {
    return TimeChange{TimeChange::To::given, {static_cast<std::int64_t>(half & 0x7fffffff), 0}};
  };
  return {.accessed = time(verifier), .modified = time(verifier >> 32)};
}

bool has_verifier(const Attributes& file, std::uint64_t verifier) {
  const AttributeChanges times = verifier_times(verifier);
  return file.size == 0 && file.accessed == times.accessed.given &&
         file.modified == times.modified.given;
}

mode_t first_mode(const Node& directory, const NewFile& wanted) {
  const mode_t mode =
      wanted.attributes.mode.value_or(wanted.type == FileType::directory ? 0700 : 0600) & 07777;
  const mode_t masked = mode & ~(wanted.umask & 0777);
  return masked == mode || directory.xattr(kDefaultAclName) ? mode : masked;
}

Outcome<void> make_name(const Slot& slot, const NewFile& wanted, mode_t mode) {
  const char* name = slot.name.c_str();
  const dev_t device = makedev(wanted.device.major, wanted.device.minor);
  switch (wanted.type) {
    case FileType::regular: {
      const UniqueFd file(::openat(slot.fd(), name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
      return checked(file.get());
    }
    case FileType::directory:
      return checked(::mkdirat(slot.fd(), name, mode));
    case FileType::symlink:
      if (wanted.link_text.find('\0') != std::string::npos) {
        return Errno{EINVAL};
      }
      return checked(::symlinkat(wanted.link_text.c_str(), slot.fd(), name));
    case FileType::block:
      return checked(::mknodat(slot.fd(), name, S_IFBLK | mode, device));
    case FileType::character:
      return checked(::mknodat(slot.fd(), name, S_IFCHR | mode, device));
    case FileType::socket:
      return checked(::mknodat(slot.fd(), name, S_IFSOCK | mode, 0));
    case FileType::fifo:
      return checked(::mknodat(slot.fd(), name, S_IFIFO | mode, 0));
  }
  return Errno{EINVAL};
}

/// What is left to set once a file has been made.
AttributeChanges finishing_touches(const Credentials& who, const NewFile& wanted, mode_t mode) {
  if (wanted.if_exists == IfExists::match_verifier) {
    return verifier_times(wanted.verifier);
  }
  AttributeChanges changes = wanted.attributes;
  // Some clients name an owner as a matter of course, which only root could honour.
  if (acting_uid(who) != 0 || who.uid != 0) {
    changes.uid = changes.gid = std::nullopt;
  }
  // The file has its mode, less what a default ACL took away, unless a new owner clears set-id
  // bits.
  if ((!changes.uid && !changes.gid) || (mode & (S_ISUID | S_ISGID)) == 0) {
    changes.mode.reset();
  } else {
    changes.mode = mode;
  }
  if (wanted.type != FileType::regular || changes.size == 0U) {
    changes.size.reset();
  }
  return changes;
}

struct Made {
  Node node;
  bool is_new = false;
};

Outcome<void> make_or_reuse(const Slot& slot, const NewFile& wanted, Made& made) {
  const mode_t mode = first_mode(slot.directory.node, wanted);
  auto node = act_as(slot.directory.who, [&]() -> Outcome<Node> {
    const auto named = make_name(slot, wanted, mode);
    made.is_new = static_cast<bool>(named);
    if (!named && (named.error().number != EEXIST || wanted.if_exists == IfExists::fail)) {
      return named.error();
    }
    return slot.directory.node.child(slot.name);
  });
  if (!node) {
    return node.error().number == EXDEV ? Errno{EEXIST} : node.error();
  }
  made.node = std::move(*node);
  if (made.node.attributes.type != wanted.type) {
    return Errno{EEXIST};
  }
  if (made.is_new) {
    const auto finished = apply_changes(slot.directory, made.node,
                                        finishing_touches(slot.directory.who, wanted, mode));
    slot.directory.volume.changed(made.node);
    return finished;
  }
  if (wanted.if_exists == IfExists::match_verifier) {
    return has_verifier(made.node.attributes, wanted.verifier) ? Outcome<void>() : Errno{EEXIST};
  }
  // This is an open with O_TRUNC, so here the mode binds the owner too.
  const auto allowed = act_as(slot.directory.who, [&] {
    return !wanted.attributes.size || made.node.permits(W_OK) ? Outcome<void>() : Errno{EACCES};
  });
  if (!allowed) {
    return allowed;
  }
  const std::lock_guard changing(slot.directory.volume.change_mutex(made.node));
  const auto resized = apply_changes(slot.directory, made.node, {.size = wanted.attributes.size});
  if (wanted.attributes.size) {
    slot.directory.volume.changed(made.node);
  }
  return resized;
}

/// Watches the file that has a name. If that was its last name by the end, the volume closes it.
class RemovalWatch {
 public:
  explicit RemovalWatch(const Slot& slot)
      : open_files_(slot.directory.volume.open_files()),
        hot_files_(slot.directory.volume.hot_files()),
        file_(open_files_.empty() && hot_files_.empty() ? Errno{ENOENT}
                                                        : slot.directory.node.child(slot.name)) {
    if (file_) {
      open_files_.close_if_flushed(*file_);
    }
  }
  RemovalWatch(const RemovalWatch&) = delete;
  RemovalWatch& operator=(const RemovalWatch&) = delete;
  ~RemovalWatch() {
    if (file_ && file_->refresh() && file_->attributes.links == 0) {
      open_files_.forget(*file_);
      hot_files_.forget(*file_);
    }
  }

 private:
  OpenFiles& open_files_;
  HotFiles& hot_files_;
  Outcome<Node> file_;
};

Outcome<Transition> remove_name(FileStore::State& state, const Caller& caller, HandleView directory,
                                std::string_view name, int flags) {
  auto slot = reach_slot(state, caller, directory, name, {EINVAL});
  if (!slot) {
    return slot.error();
  }
  Target& target = slot->directory;
  const RemovalWatch watch(*slot);
  const auto unlink = [&] {
    return act_as(target.who,
                  [&] { return checked(::unlinkat(slot->fd(), slot->name.c_str(), flags)); });
  };
  const auto transition = change_directory(
      target, [&] { return target.volume.locator().move(slot->link(), std::nullopt, unlink); });
  if (!transition) {
    return transition;
  }
  const auto settled = target.settle(target.node);
  return settled ? transition : settled.error();
}

Outcome<Renamed> rename_locked(Slot& from, Slot& to) {
  Volume& volume = from.directory.volume;
  const RemovalWatch watch(to);
  std::unique_lock first(volume.change_mutex(from.directory.node), std::defer_lock);
  std::unique_lock second(volume.change_mutex(to.directory.node), std::defer_lock);
  if (first.mutex() == second.mutex()) {
    first.lock();
  } else {
    std::lock(first, second);
  }
  Renamed renamed{.from = {volume.current(from.directory.node)},
                  .to = {volume.current(to.directory.node)}};
  const auto moved = volume.locator().move(from.link(), to.link(), [&] {
    return act_as(from.directory.who, [&] {
      return checked(::renameat(from.fd(), from.name.c_str(), to.fd(), to.name.c_str()));
    });
  });
  if (!moved) {
    return volume.noted(moved.error());
  }
  renamed.from.after = volume.changed(from.directory.node);
  renamed.to.after = from.directory.node.same_file(to.directory.node)
                         ? renamed.from.after
                         : volume.changed(to.directory.node);
  return renamed;
}

}  // namespace

Outcome<Created> FileStore::create(const Caller& caller, HandleView directory,
                                   std::string_view name, const NewFile& wanted) {
  auto slot = reach_slot(*state_, caller, directory, name, {EEXIST});
  if (!slot) {
    return slot.error();
  }
  Target& target = slot->directory;
  Made made;
  const auto transition =
      change_directory(target, [&] { return make_or_reuse(*slot, wanted, made); });
  if (!transition) {
    return transition.error();
  }
  for (const Node* changed : {&made.node, &target.node}) {
    if (const auto settled = target.settle(*changed); !settled) {
      return settled.error();
    }
  }
  target.volume.current(made.node);
  auto file = state_->publish(target.volume, target.node, slot->name, made.node, made.is_new);
  if (!file) {
    return file.error();
  }
  return Created{std::move(*file), *transition, made.is_new};
}

Outcome<Linked> FileStore::link(const Caller& caller, HandleView file, HandleView directory,
                                std::string_view name) {
  auto source = state_->reach(caller, file, Intent::change);
  if (source && state_->in_different_exports(file, directory)) {
    return Errno{EXDEV};
  }
  auto slot = source ? reach_slot(*state_, caller, directory, name, {EEXIST}) : source.error();
  if (!slot) {
    return slot.error();
  }
  Target& target = slot->directory;
  if (&source->volume != &target.volume) {
    return Errno{EXDEV};
  }
  const auto transition = change_directory(target, [&] {
    return act_as(target.who, [&] {
      return checked(::linkat(AT_FDCWD, source->node.magic_path().c_str(), slot->fd(),
                              slot->name.c_str(), AT_SYMLINK_FOLLOW));
    });
  });
  if (!transition) {
    return transition.error();
  }
  for (const Node* changed : {&source->node, &target.node}) {
    if (const auto settled = target.settle(*changed); !settled) {
      return settled.error();
    }
  }
  // The new name may outlive the old one. If it cannot be recorded, a search finds it.
  (void)state_->publish(target.volume, target.node, slot->name, source->node);
  return Linked{target.volume.current(source->node), *transition};
}

Outcome<Transition> FileStore::remove_file(const Caller& caller, HandleView directory,
                                           std::string_view name) {
  return remove_name(*state_, caller, directory, name, 0);
}

Outcome<Transition> FileStore::remove_directory(const Caller& caller, HandleView directory,
                                                std::string_view name) {
  return remove_name(*state_, caller, directory, name, AT_REMOVEDIR);
}

Outcome<Renamed> FileStore::rename(const Caller& caller, HandleView from_directory,
                                   std::string_view from_name, HandleView to_directory,
                                   std::string_view to_name) {
  auto from = reach_slot(*state_, caller, from_directory, from_name, {EINVAL});
  if (from && state_->in_different_exports(from_directory, to_directory)) {
    return Errno{EXDEV};
  }
  auto to = from ? reach_slot(*state_, caller, to_directory, to_name, {EINVAL}) : from.error();
  if (!to) {
    return to.error();
  }
  if (&from->directory.volume != &to->directory.volume) {
    return Errno{EXDEV};
  }
  const auto renamed = rename_locked(*from, *to);
  if (!renamed) {
    return renamed;
  }
  if (const auto moved =
          to->directory.options.crossmnt ? to->directory.node.child(to->name) : Errno{};
      !moved && moved.error().number == EXDEV) {
    (void)state_->cross_down(caller, to->directory, to->name);  // Records a subvolume's new place.
  }
  auto settled = to->directory.settle(to->directory.node);
  if (settled && !from->directory.node.same_file(to->directory.node)) {
    settled = from->directory.settle(from->directory.node);
  }
  return settled ? renamed : settled.error();
}

}  // namespace rpcrdma::storage
