#include "server/exports/export_volume.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cstring>
#include <limits>
#include <numeric>

#include "server/exports/submounts.hpp"
#include "server/exports/volume_id.hpp"
#include "server/vfs/identity.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

bool covers(Access open, int flags) {
  return includes(open, flags == O_WRONLY ? Access::write : Access::read);
}

/// No system call gives the limit, but FIEMAP refuses offsets past it, and needs no file to write.
std::uint64_t find_max_file_size(const Node& root) {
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

}  // namespace

Volume::Volume(const Export& entry, Node root, ExportIdentity identity,
               std::atomic<WriteEpoch>& epoch, Logger* logger)
    : entry_(entry),
      root_(std::move(root)),
      identity_(std::move(identity)),
      epoch_(epoch),
      logger_(logger),
      errors_(std::make_shared<ExportErrors>(entry.path, logger)),
      snapshots_(has_unstable_offsets(root_) ? std::make_unique<DirectorySnapshots>() : nullptr),
      branches_(std::make_unique<Branches>(*this)) {}

Volume::~Volume() {
  // Nobody could vouch for those writes any more, and flushing them here might never end.
  if (open_files_.any_unflushed()) {
    ++epoch_;
  }
}

std::shared_ptr<Volume> Volume::make_branch(Node root) const {
  const Export entry{.path = root.path()};
  ExportIdentity identity{.id = export_id_of(entry.path, root)};
  auto branch =
      std::make_shared<Volume>(entry, std::move(root), std::move(identity), epoch_, logger_);
  branch->trunk_id_ = id();
  branch->errors_ = errors_;
  return branch;
}

Attributes Volume::seen(Attributes attributes) const {
  attributes.file_system = id();
  attributes.change = change_attribute_.of(attributes);
  return attributes;
}

Attributes Volume::current(Node& node) {
  const std::shared_lock true_mode(mode_mutex_);
  (void)node.refresh();
  return seen(node);
}

Attributes Volume::changed(Node& node) {
  Attributes attributes = current(node);
  attributes.change = change_attribute_.after_own_change(attributes);
  return attributes;
}

std::uint64_t Volume::max_file_size() {
  if (max_file_size_ == 0) {
    max_file_size_ = find_max_file_size(root_);
  }
  return max_file_size_;
}

Outcome<bool> Volume::list(const Node& directory, std::uint64_t cookie,
                           const Function<bool(ListedName)>& visit) {
  return snapshots_ ? snapshots_->read(directory, cookie, visit)
                    : read_names(directory, cookie, visit);
}

Outcome<UniqueFd> Volume::open_for(const Credentials& who, const Node& file, int flags,
                                   Access open) {
  if (file.attributes.type != FileType::regular) {
    return Errno{file.is_directory() ? EISDIR : EINVAL};
  }
  bool entitled = false;
  auto opened = act_as(who, [&] {
    auto attempt = file.reopen(flags);
    entitled = !attempt && attempt.error().number == EACCES &&
               (covers(open, flags) || file.attributes.uid == acting_uid(who) ||
                (flags == O_RDONLY && file.permits(X_OK)));
    return attempt;
  });
  return entitled ? open_despite_mode(file, flags) : std::move(opened);
}

Outcome<OpenFiles::Held> Volume::share_for(const Credentials& who, const Node& file, int flags,
                                           Access open) {
  if (auto kept = file.append_only ? nullptr : open_files_.find(file, flags)) {
    if (covers(open, flags)) {
      return kept;
    }
    const ActingAs acting(who);
    if (acting.succeeded() && file.permits(flags == O_WRONLY ? W_OK : R_OK)) {
      return kept;
    }
  }
  auto opened = open_for(who, file, flags, open);
  if (!opened) {
    return opened.error();
  }
  return open_files_.keep(file, flags, std::move(*opened));
}

Outcome<UniqueFd> Volume::open_despite_mode(const Node& node, int flags) {
  auto opened = node.reopen(flags);
  if (opened || opened.error().number != EACCES) {
    return opened;
  }
  // With no privilege, the only way into one's own file is to lend oneself the bit for a moment.
  const std::lock_guard lending(mode_mutex_);
  const std::string path = node.magic_path();
  struct stat now{};
  if (::fstat(node.fd(), &now) != 0 ||
      ::chmod(path.c_str(), now.st_mode | (flags != O_RDONLY ? S_IWUSR : 0) |
                                (flags != O_WRONLY ? S_IRUSR : 0)) != 0) {
    return opened;
  }
  opened = node.reopen(flags);
  if (::chmod(path.c_str(), now.st_mode) != 0) {
    return last_errno();
  }
  return opened;
}

Outcome<void> Volume::flush(const Node& node) {
  if (node.attributes.type != FileType::regular && !node.is_directory()) {
    return {};
  }
  if (const auto written = open_files_.find(node, O_WRONLY)) {
    return flush(*written, Durability::data_and_metadata);
  }
  auto opened = open_despite_mode(node, O_RDONLY);
  if (!opened && !node.is_directory()) {
    opened = node.reopen(O_WRONLY);
  }
  if (opened && node.is_directory()) {
    return flush_directory(node, opened->get());
  }
  if (opened) {
    OpenFile file{std::move(*opened), node.attributes.inode};
    return flush(file, Durability::data_and_metadata);
  }
  // Such as another user's drop box, which can be changed but not opened.
  const auto file_system = root_.reopen(O_RDONLY | O_DIRECTORY);
  if (!file_system) {
    return file_system.error();
  }
  return ::syncfs(file_system->get()) == 0 ? Outcome<void>()
                                           : flush_failed(node.attributes.inode, last_errno());
}

Outcome<void> Volume::flush_directory(const Node& directory, int descriptor) {
  // Some file systems have nothing to flush for a directory, and say EINVAL.
  return ::fsync(descriptor) == 0 || errno == EINVAL
             ? Outcome<void>()
             : flush_failed(directory.attributes.inode, last_errno());
}

Outcome<void> Volume::flush(OpenFile& file, Durability durability) {
  // The kernel may report a lost write to just one flush. Any other flush of that file must not
  // return, and read the epoch, until this one has changed it.
  const std::lock_guard one_at_a_time(flush_mutexes_[file.inode % kStripes]);
  file.unflushed = false;
  const int descriptor = file.descriptor.get();
  const int status = durability == Durability::data ? ::fdatasync(descriptor) : ::fsync(descriptor);
  return status == 0 ? Outcome<void>() : flush_failed(file.inode, last_errno());
}

Errno Volume::flush_failed(std::uint64_t inode, Errno why) {
  ++epoch_;
  errors_->note(why);
  if (logger_ != nullptr) {
    logger_->write(
        {LogLevel::error,
         "flush_failed",
         fmt::format("cannot flush inode {} of {}: {}; clients will send their uncommitted writes "
                     "again; check the disk and its free space",
                     inode, entry_.path, describe_errno(why.number)),
         {{"export", entry_.path}, {"errno", -why.number}}});
  }
  return why;
}

}  // namespace rpcrdma::storage
