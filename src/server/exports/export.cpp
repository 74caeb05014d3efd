#include "server/exports/export.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cstring>
#include <limits>
#include <numeric>

#include "server/exports/export_id.hpp"
#include "server/exports/submounts.hpp"
#include "server/vfs/identity.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

Access access_of(int flags) { return flags == O_WRONLY ? Access::write : Access::read; }

bool covers(Access open, int flags) { return includes(open, access_of(flags)); }

/// See Export::open_for(). Call it as `who`.
bool may_override_mode(const Credentials& who, const Inode& file, int flags, Access open) {
  return covers(open, flags) || file.attributes.uid == acting_uid(who) ||
         (flags == O_RDONLY && file.permits(X_OK));
}

/// No system call gives the limit, but FIEMAP refuses offsets past it, and needs no file to write.
std::uint64_t find_max_file_size(const Inode& root) {
  const auto directory = root.reopen(O_RDONLY | O_DIRECTORY);
  const auto error_at = [&](std::uint64_t offset) {
    fiemap range;  // Its flexible array bars an initializer.
    std::memset(&range, 0, sizeof range);
    range.fm_start = offset;
    range.fm_length = 1;
    return directory && ::ioctl(directory->get(), FS_IOC_FIEMAP, &range) != 0 ? errno : 0;
  };
  std::uint64_t usable = 0;
  std::uint64_t refused = std::numeric_limits<off_t>::max();
  if (error_at(usable) != 0 || error_at(refused - 1) != EFBIG) {
    return refused;
  }
  while (refused - usable > 1) {
    const std::uint64_t middle = std::midpoint(usable, refused);
    const int error = error_at(middle);
    (error == EFBIG || error == EINVAL ? refused : usable) = middle;
  }
  return refused;
}

/// Without privilege, the only way to open one's own file against its mode is to set the permission
/// bit for a moment.
ErrnoOr<UniqueFd> open_with_mode_changed(const Inode& inode, int flags) {
  const std::string path = inode.proc_path();
  struct stat now{};
  if (::fstat(inode.fd(), &now) != 0 ||
      ::chmod(path.c_str(), now.st_mode | (flags != O_RDONLY ? S_IWUSR : 0) |
                                (flags != O_WRONLY ? S_IRUSR : 0)) != 0) {
    return Errno{EACCES};
  }
  auto opened = inode.reopen(flags);
  if (::chmod(path.c_str(), now.st_mode) != 0) {
    return last_errno();
  }
  return opened;
}

}  // namespace

Export::Export(const ExportEntry& entry, Inode root, ExportIdentity identity,
               std::atomic<WriteVerifier>& write_verifier, Logger* logger)
    : entry_(entry),
      root_(std::move(root)),
      identity_(std::move(identity)),
      write_verifier_(write_verifier),
      logger_(logger),
      errors_(std::make_shared<ExportErrors>(entry.path, logger)),
      snapshots_(has_unstable_offsets(root_) ? std::make_unique<DirectorySnapshots>() : nullptr),
      submounts_(std::make_unique<Submounts>(*this)) {}

Export::~Export() {
  // No COMMIT could confirm the unstable writes any more, and flushing them here might hang. A new
  // write verifier makes clients send them again.
  if (files_.any_unflushed()) {
    ++write_verifier_;
  }
}

std::shared_ptr<Export> Export::make_submount(Inode root) const {
  const ExportEntry entry{.path = root.path()};
  ExportIdentity identity{.id = export_id_of(entry.path, root)};
  auto submount = std::make_shared<Export>(entry, std::move(root), std::move(identity),
                                           write_verifier_, logger_);
  submount->parent_id_ = id();
  submount->errors_ = errors_;
  return submount;
}

FileStat Export::seen(FileStat attributes) const {
  attributes.file_system = id();
  attributes.change = change_attribute_.of(attributes);
  return attributes;
}

bool Export::refresh_with_true_mode(Inode& inode) const {
  const std::uint64_t before = mode_sequence_;
  return before % 2 == 0 && inode.refresh() && mode_sequence_ == before;
}

FileStat Export::current(Inode& inode) {
  if (!refresh_with_true_mode(inode)) {
    const std::shared_lock true_mode(mode_mutex_);
    (void)inode.refresh();
  }
  return seen(inode);
}

std::optional<FileStat> Export::current_nowait(const CachedFile& file) {
  Inode inode = file.inode().borrow();
  if (!refresh_with_true_mode(inode)) {
    return std::nullopt;
  }
  // A kernel handle's file may be anywhere, so where it is can be left to the next worker.
  const bool is_inside = file.id().kind == HandleKind::kernel && !inode.is_directory()
                             ? inode.attributes.nlink > 0
                             : resolver_->is_still_inside(inode);
  return is_inside ? std::optional(seen(inode)) : std::nullopt;
}

FileStat Export::changed(Inode& inode) {
  FileStat attributes = current(inode);
  attributes.change = change_attribute_.after_own_change(attributes);
  return attributes;
}

std::uint64_t Export::max_file_size() {
  if (max_file_size_ == 0) {
    max_file_size_ = find_max_file_size(root_);
  }
  return max_file_size_;
}

ErrnoOr<bool> Export::list(const Inode& directory, std::uint64_t cookie,
                           const Function<bool(ListedName)>& visit) {
  return snapshots_ ? snapshots_->read(directory, cookie, visit)
                    : read_names(directory, cookie, visit);
}

ErrnoOr<UniqueFd> Export::open_for(const Credentials& who, const Inode& file, int flags,
                                   Access open) {
  if (file.attributes.type != FileType::regular) {
    return Errno{file.is_directory() ? EISDIR : EINVAL};
  }
  bool entitled = false;
  auto opened = act_as(who, [&] {
    auto attempt = file.reopen(flags);
    entitled =
        !attempt && attempt.error().number == EACCES && may_override_mode(who, file, flags, open);
    return attempt;
  });
  return entitled ? open_despite_mode(file, flags) : std::move(opened);
}

ErrnoOr<SharedFd> Export::open_cached_for(const Credentials& who, CachedFile& cached,
                                          const Inode& file, int flags, Access open) {
  const auto purpose = flags == O_WRONLY ? CachedFile::Purpose::write : CachedFile::Purpose::read;
  const bool is_reusable =
      file.attributes.type == FileType::regular && !(file.is_write_protected && flags == O_WRONLY);
  SharedFd kept = is_reusable ? cached.descriptor(purpose) : nullptr;
  const bool trusts_old_checks = !files_.needs_check_each_time(access_of(flags));
  if (kept && trusts_old_checks &&
      (covers(open, flags) || cached.is_allowed(who, access_of(flags), file.attributes))) {
    return kept;
  }
  const auto is_permitted = [&] {
    const ActingAs acting(who, identity_afterwards());
    return acting.succeeded() && (file.permits(flags == O_WRONLY ? W_OK : R_OK) ||
                                  (errno == EACCES && may_override_mode(who, file, flags, open)));
  };
  if (!kept || !is_permitted()) {
    auto opened = open_for(who, file, flags, open);
    if (!opened) {
      return opened.error();
    }
    kept = cached.keep(purpose, std::move(*opened));
  }
  // What an open allows ends with that open, so it is no verdict on the credentials.
  if (files_.is_local() && trusts_old_checks && !covers(open, flags)) {
    cached.remember_verdict(who, access_of(flags), file.attributes);
  }
  return kept;
}

ErrnoOr<UniqueFd> Export::open_despite_mode(const Inode& inode, int flags) {
  resume_own_identity();
  auto opened = inode.reopen(flags);
  if (opened || opened.error().number != EACCES) {
    return opened;
  }
  const std::lock_guard mode_lock(mode_mutex_);
  ++mode_sequence_;
  opened = open_with_mode_changed(inode, flags);
  ++mode_sequence_;
  return opened;
}

ErrnoOr<void> Export::flush(CachedFile& file, Durability durability) {
  if (files_.is_in_memory() && file.inode().is_directory()) {
    return {};
  }
  return file.flushes().await(durability,
                              [&](Durability needed) { return flush_now(file, needed); });
}

ErrnoOr<void> Export::flush_now(CachedFile& file, Durability durability) {
  const Inode& inode = file.inode();
  SharedFd descriptor = file.begin_flush();
  if (inode.is_directory() && files_.is_local()) {
    descriptor = file.descriptor(CachedFile::Purpose::read);
    if (auto opened = descriptor ? Errno{} : open_despite_mode(inode, O_RDONLY)) {
      descriptor = file.keep(CachedFile::Purpose::read, std::move(*opened));
    }
  }
  return descriptor ? sync(inode, descriptor->get(), durability) : flush_uncached(inode);
}

ErrnoOr<void> Export::flush_new(const Inode& inode, bool is_open) {
  if (files_.is_in_memory()) {
    return {};
  }
  return is_open ? sync(inode, inode.fd(), Durability::data_and_metadata) : flush_uncached(inode);
}

ErrnoOr<void> Export::flush_uncached(const Inode& inode) {
  if (inode.attributes.type != FileType::regular && !inode.is_directory()) {
    return {};
  }
  auto opened = open_despite_mode(inode, O_RDONLY);
  if (!opened && !inode.is_directory()) {
    opened = inode.reopen(O_WRONLY);
  }
  if (opened) {
    return sync(inode, opened->get(), Durability::data_and_metadata);
  }
  // The file cannot be opened, as with another user's write-only directory. Sync the whole file
  // system.
  const auto file_system = root_.reopen(O_RDONLY | O_DIRECTORY);
  if (!file_system) {
    return file_system.error();
  }
  return ::syncfs(file_system->get()) == 0 ? ErrnoOr<void>()
                                           : flush_failed(inode.attributes.ino, last_errno());
}

ErrnoOr<void> Export::sync(const Inode& inode, int descriptor, Durability durability) {
  const int status = durability == Durability::data ? ::fdatasync(descriptor) : ::fsync(descriptor);
  // Some file systems have nothing to flush for a directory, and say EINVAL.
  return status == 0 || (inode.is_directory() && errno == EINVAL)
             ? ErrnoOr<void>()
             : flush_failed(inode.attributes.ino, last_errno());
}

Errno Export::flush_failed(std::uint64_t ino, Errno why) {
  ++write_verifier_;
  errors_->note(why);
  if (logger_ != nullptr) {
    logger_->write(
        {LogLevel::error,
         "flush_failed",
         fmt::format("cannot flush inode {} of {}: {}; clients will send their uncommitted writes "
                     "again; check the disk and its free space",
                     ino, entry_.path, describe_errno(why.number)),
         {{"export", entry_.path}, {"errno", -why.number}}});
  }
  return why;
}

}  // namespace rpcrdma::storage
