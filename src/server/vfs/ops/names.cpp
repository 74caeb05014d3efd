// Making, linking, renaming and removing names.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdio>

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

using IfExists = NewFile::IfExists;

/// A name in a directory that the caller's export lets it change.
struct VerifiedEntry {
  FileStore::State& state;
  const NfsCaller& caller;
  VerifiedHandle directory;
  std::string name;

  int fd() const noexcept { return directory.inode.fd(); }
  NameInDirectory link() const noexcept { return {directory.inode, name}; }

  ErrnoOr<Inode> find() const {
    return directory.as_caller([&] { return directory.inode.child(name); });
  }

  /// There is nothing to pass if `file` was not found.
  ErrnoOr<LeasePass> pass_leases(ErrnoOr<Inode>& file, Use use) const {
    return file ? state.pass_leases(caller, directory.exp, *file, use) : LeasePass();
  }
};

ErrnoOr<VerifiedEntry> verify_entry(FileStore::State& state, const NfsCaller& caller,
                                    HandleView directory, std::string_view name, Errno if_dots) {
  auto target = state.verify_directory(caller, directory, Intent::modify);
  if (!target) {
    return target.error();
  }
  auto leaf = is_dot_or_dot_dot(name) ? if_dots : checked_name(name);
  if (!leaf) {
    return leaf.error();
  }
  return VerifiedEntry{state, caller, std::move(*target), std::move(*leaf)};
}

/// Runs `change`, and returns the directory's wcc data. It does not flush.
template <typename Change>
ErrnoOr<Wcc> change_directory(VerifiedHandle& directory, Change change) {
  const auto changing = directory.exp.change_lock(directory.inode);
  const FileStat before = directory.exp.current(directory.inode);
  if (const ErrnoOr<void> changed = change(); !changed) {
    return directory.exp.record_error(changed.error());
  }
  return Wcc{before, directory.exp.changed(directory.inode)};
}

/// Stores an exclusive create's verifier in atime and mtime, as values that every file system can
/// store.
AttributeChanges verifier_times(std::uint64_t verifier) {
  const auto time = [](std::uint64_t half) {
    return TimeChange{TimeChange::To::given, {static_cast<std::int64_t>(half & 0x7fffffff), 0}};
  };
  return {.atime = time(verifier), .mtime = time(verifier >> 32)};
}

bool has_verifier(const FileStat& file, std::uint64_t verifier) {
  const AttributeChanges times = verifier_times(verifier);
  return file.size == 0 && file.atime == times.atime.given && file.mtime == times.mtime.given;
}

mode_t first_mode(const Inode& directory, const NewFile& wanted) {
  const mode_t mode =
      wanted.attributes.mode.value_or(wanted.type == FileType::directory ? 0700 : 0600) & 07777;
  const mode_t masked = mode & ~(wanted.umask & 0777);
  return masked == mode || directory.xattr(kDefaultAclName) ? mode : masked;
}

/// For any type but a regular file.
ErrnoOr<void> make_name(const VerifiedEntry& entry, const NewFile& wanted, mode_t mode) {
  const char* name = entry.name.c_str();
  const dev_t device = makedev(wanted.device.major, wanted.device.minor);
  switch (wanted.type) {
    case FileType::regular:
      break;
    case FileType::directory:
      return checked(::mkdirat(entry.fd(), name, mode));
    case FileType::symlink:
      if (wanted.link_text.find('\0') != std::string::npos) {
        return Errno{EINVAL};
      }
      return checked(::symlinkat(wanted.link_text.c_str(), entry.fd(), name));
    case FileType::block:
      return checked(::mknodat(entry.fd(), name, S_IFBLK | mode, device));
    case FileType::character:
      return checked(::mknodat(entry.fd(), name, S_IFCHR | mode, device));
    case FileType::socket:
      return checked(::mknodat(entry.fd(), name, S_IFSOCK | mode, 0));
    case FileType::fifo:
      return checked(::mknodat(entry.fd(), name, S_IFIFO | mode, 0));
  }
  return Errno{EINVAL};
}

/// What is left to set once a file has been made.
AttributeChanges attributes_after_create(const Credentials& who, const NewFile& wanted,
                                         mode_t mode) {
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
  Inode inode;
  bool is_new = false;
  bool is_open = false;  ///< The inode has the descriptor that made it, and must not be cached.
};

/// Call it as the caller. It sets the flags in `made`.
ErrnoOr<Inode> make_or_find(const VerifiedEntry& entry, const NewFile& wanted, mode_t mode,
                            Made& made) {
  ErrnoOr<void> named;
  if (wanted.type == FileType::regular) {
    UniqueFd file(
        ::openat(entry.fd(), entry.name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    // Elsewhere, closing a file may change its attributes.
    if (file && entry.directory.exp.files().is_local()) {
      made.is_new = made.is_open = true;
      return Inode::adopt(file.release());
    }
    named = checked(file.get());
  } else {
    named = make_name(entry, wanted, mode);
  }
  made.is_new = static_cast<bool>(named);
  if (!named && (named.error().number != EEXIST || wanted.if_exists == IfExists::fail)) {
    return named.error();
  }
  return entry.directory.inode.child(entry.name);
}

ErrnoOr<void> make_or_reuse(const VerifiedEntry& entry, const NewFile& wanted, Made& made) {
  const mode_t mode = first_mode(entry.directory.inode, wanted);
  auto inode = entry.directory.as_caller([&] { return make_or_find(entry, wanted, mode, made); });
  if (!inode) {
    return inode.error().number == EXDEV ? Errno{EEXIST} : inode.error();
  }
  made.inode = std::move(*inode);
  if (made.inode.attributes.type != wanted.type) {
    return Errno{EEXIST};
  }
  if (made.is_new) {
    const AttributeChanges rest = attributes_after_create(entry.directory.who, wanted, mode);
    if (rest.empty()) {
      entry.directory.exp.note_made(made.inode);
      return {};
    }
    const auto finished = apply_changes(entry.directory, made.inode, rest);
    entry.directory.exp.changed(made.inode);
    return finished;
  }
  if (wanted.if_exists == IfExists::match_verifier) {
    return has_verifier(made.inode.attributes, wanted.verifier) ? ErrnoOr<void>() : Errno{EEXIST};
  }
  // This is an open with O_TRUNC, so here the mode binds the owner too.
  const auto allowed = entry.directory.as_caller([&] {
    return !wanted.attributes.size || made.inode.permits(W_OK) ? ErrnoOr<void>() : Errno{EACCES};
  });
  if (!allowed) {
    return allowed;
  }
  const auto pass = entry.state.pass_leases(entry.caller, entry.directory.exp, made.inode,
                                            wanted.attributes.size ? Use::resize : Use::reopen);
  if (!pass) {
    return pass.error();
  }
  const auto changing = entry.directory.exp.change_lock(made.inode);
  const auto resized = apply_changes(entry.directory, made.inode, {.size = wanted.attributes.size});
  if (wanted.attributes.size) {
    entry.directory.exp.changed(made.inode);
  }
  return resized;
}

/// A file that existed may have unstable writes, so its flush takes turns with those of COMMITs.
ErrnoOr<void> flush_made(const FileStore::State& state, const VerifiedEntry& entry,
                         const Made& made) {
  Export& exp = entry.directory.exp;
  if (made.is_new) {
    return exp.flush_new(made.inode, made.is_open);
  }
  // Not known_id(), which may be that of an earlier file with this inode number.
  const auto file = state.compose_handle(exp, entry.directory.inode, entry.name, made.inode);
  const auto contents = file ? state.codec.decode(file->handle) : file.error();
  if (!contents) {
    return contents.error();
  }
  const FileCache::Ref cached = exp.files().enter(contents->file, made.inode);
  Inode inode = made.inode;
  const auto pass = entry.state.pass_leases(entry.caller, exp, inode, Use::flush);
  if (pass && pass->has_write_lease()) {
    cached->keep(CachedFile::Purpose::write, pass->descriptor());
  }
  return exp.flush(*cached, Durability::data_and_metadata);
}

/// This spares the next call a search by handle, and the switch of identity that it takes.
void cache_new_file(const VerifiedEntry& entry, const Inode& made, const FileId& id) {
  const VerifiedHandle& directory = entry.directory;
  const auto inode = entry.find();
  if (inode && inode->same_file(made)) {
    directory.exp.files().enter(id, *inode)->mark_used(true);
  }
}

/// Guards an unlink or a rename over a name. If the file has no links afterwards, its cached
/// descriptors are closed. Go on only if it has passed() the file's leases.
class RemovalWatch {
 public:
  explicit RemovalWatch(const VerifiedEntry& entry)
      : files_(entry.directory.exp.files()),
        file_(files_.has_only_directories() && !entry.state.leases.is_in_use() ? Errno{ENOENT}
                                                                               : entry.find()),
        pass_(entry.pass_leases(file_, Use::unlink)),
        id_(file_ ? entry.directory.exp.resolver().known_id(*file_) : std::nullopt) {
    if (id_) {
      files_.close_if_flushed(*id_);
    }
  }
  RemovalWatch(const RemovalWatch&) = delete;
  RemovalWatch& operator=(const RemovalWatch&) = delete;
  ~RemovalWatch() {
    if (id_ && files_.find(*id_) && file_->refresh() && file_->attributes.nlink == 0) {
      files_.forget(*id_);
    }
  }

  ErrnoOr<LeasePass>& passed() noexcept { return pass_; }

 private:
  FileCache& files_;
  ErrnoOr<Inode> file_;
  ErrnoOr<LeasePass> pass_;
  std::optional<FileId> id_;
};

ErrnoOr<Wcc> remove_name(FileStore::State& state, const NfsCaller& caller, HandleView directory,
                         std::string_view name, int flags) {
  auto entry = verify_entry(state, caller, directory, name, {EINVAL});
  if (!entry) {
    return entry.error();
  }
  VerifiedHandle& target = entry->directory;
  RemovalWatch watch(*entry);
  if (!watch.passed()) {
    return watch.passed().error();
  }
  const auto unlink = [&] {
    return target.as_caller(
        [&] { return checked(::unlinkat(entry->fd(), entry->name.c_str(), flags)); });
  };
  const auto wcc = change_directory(
      target, [&] { return target.exp.resolver().move(entry->link(), std::nullopt, unlink); });
  if (!wcc) {
    return wcc;
  }
  watch.passed()->end_change();
  const auto committed = target.commit_metadata();
  return committed ? wcc : committed.error();
}

ErrnoOr<Renamed> rename_locked(VerifiedEntry& from, VerifiedEntry& to) {
  Export& exp = from.directory.exp;
  // Both are passed before either is checked, so that their leases are recalled together.
  auto source = from.state.leases.is_in_use() ? from.find() : Errno{ENOENT};
  const auto pass = from.pass_leases(source, Use::rename);
  RemovalWatch watch(to);
  if (!pass || !watch.passed()) {
    return pass ? watch.passed().error() : pass.error();
  }
  const auto [lower, higher] = std::minmax(
      {&from.directory.inode, &to.directory.inode},
      [](auto* one, auto* other) { return one->attributes.ino < other->attributes.ino; });
  const auto first = exp.change_lock(*lower);
  std::optional<ChangeLocks::Guard> second;
  if (higher->attributes.ino != lower->attributes.ino) {
    second.emplace(exp.change_locks(), higher->attributes.ino);
  }
  Renamed renamed{.from = {exp.current(from.directory.inode)},
                  .to = {exp.current(to.directory.inode)}};
  const auto moved = exp.resolver().move(from.link(), to.link(), [&] {
    return from.directory.as_caller([&] {
      return checked(::renameat(from.fd(), from.name.c_str(), to.fd(), to.name.c_str()));
    });
  });
  if (!moved) {
    return exp.record_error(moved.error());
  }
  renamed.from.after = exp.changed(from.directory.inode);
  renamed.to.after = from.directory.inode.same_file(to.directory.inode)
                         ? renamed.from.after
                         : exp.changed(to.directory.inode);
  return renamed;
}

}  // namespace

ErrnoOr<Created> FileStore::create(const NfsCaller& caller, HandleView directory,
                                   std::string_view name, const NewFile& wanted) {
  auto entry = verify_entry(*state_, caller, directory, name, {EEXIST});
  if (!entry) {
    return entry.error();
  }
  VerifiedHandle& target = entry->directory;
  Made made;
  const auto wcc = change_directory(target, [&] { return make_or_reuse(*entry, wanted, made); });
  if (!wcc) {
    return wcc.error();
  }
  const auto flushed = target.options.sync ? flush_made(*state_, *entry, made) : ErrnoOr<void>();
  if (const auto committed = flushed ? target.commit_metadata() : flushed; !committed) {
    return committed.error();
  }
  if (!made.is_new) {
    target.exp.current(made.inode);
  }
  auto file =
      state_->compose_handle(target.exp, target.inode, entry->name, made.inode, made.is_new);
  if (!file) {
    return file.error();
  }
  if (wanted.is_for_open && made.is_open) {
    cache_new_file(*entry, made.inode, state_->codec.decode(file->handle)->file);
  }
  return Created{std::move(*file), *wcc, made.is_new};
}

ErrnoOr<Linked> FileStore::link(const NfsCaller& caller, HandleView file, HandleView directory,
                                std::string_view name) {
  auto source = state_->verify_handle(caller, file, Intent::modify, Use::link);
  if (source && state_->in_different_exports(file, directory)) {
    return Errno{EXDEV};
  }
  auto entry = source ? verify_entry(*state_, caller, directory, name, {EEXIST}) : source.error();
  if (!entry) {
    return entry.error();
  }
  VerifiedHandle& target = entry->directory;
  if (&source->exp != &target.exp) {
    return Errno{EXDEV};
  }
  const auto wcc = change_directory(target, [&] {
    return act_as(target.who, [&] {
      return checked(::linkat(AT_FDCWD, source->inode.proc_path().c_str(), entry->fd(),
                              entry->name.c_str(), AT_SYMLINK_FOLLOW));
    });
  });
  if (!wcc) {
    return wcc.error();
  }
  source->pass.end_change();
  for (const VerifiedHandle* changed : {&*source, &target}) {
    if (const auto committed = changed->commit_metadata(); !committed) {
      return committed.error();
    }
  }
  // The new name may outlive the old one. If it cannot be recorded, a search finds it.
  (void)state_->compose_handle(target.exp, target.inode, entry->name, source->inode);
  return Linked{target.exp.current(source->inode), *wcc};
}

ErrnoOr<Wcc> FileStore::remove_file(const NfsCaller& caller, HandleView directory,
                                    std::string_view name) {
  return remove_name(*state_, caller, directory, name, 0);
}

ErrnoOr<Wcc> FileStore::remove_directory(const NfsCaller& caller, HandleView directory,
                                         std::string_view name) {
  return remove_name(*state_, caller, directory, name, AT_REMOVEDIR);
}

ErrnoOr<Renamed> FileStore::rename(const NfsCaller& caller, HandleView from_directory,
                                   std::string_view from_name, HandleView to_directory,
                                   std::string_view to_name) {
  auto from = verify_entry(*state_, caller, from_directory, from_name, {EINVAL});
  if (from && state_->in_different_exports(from_directory, to_directory)) {
    return Errno{EXDEV};
  }
  auto to = from ? verify_entry(*state_, caller, to_directory, to_name, {EINVAL}) : from.error();
  if (!to) {
    return to.error();
  }
  if (&from->directory.exp != &to->directory.exp) {
    return Errno{EXDEV};
  }
  const auto renamed = rename_locked(*from, *to);
  if (!renamed) {
    return renamed;
  }
  if (to->directory.options.crossmnt) {
    resume_own_identity();
    if (const auto moved = to->directory.inode.child(to->name);
        !moved && moved.error().number == EXDEV) {
      (void)state_->cross_down(caller, to->directory, to->name);  // Records a subvolume's place.
    }
  }
  auto committed = to->directory.commit_metadata();
  if (committed && !from->directory.inode.same_file(to->directory.inode)) {
    committed = from->directory.commit_metadata();
  }
  return committed ? renamed : committed.error();
}

}  // namespace rpcrdma::storage
