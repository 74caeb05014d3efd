#include "storage/volume.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "storage/branches.hpp"
#include "storage/identity.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

bool covers(Access open, int flags) {
  return includes(open, flags == O_WRONLY ? Access::write : Access::read);
}

}  // namespace

Volume::Volume(const Export& entry, Node root, std::atomic<WriteEpoch>& epoch, Logger* logger)
    : entry_(entry),
      root_(std::move(root)),
      id_(export_id_of(entry, root_)),
      epoch_(epoch),
      logger_(logger),
      branches_(std::make_unique<Branches>(*this)) {}

Volume::~Volume() {
  // Nobody could vouch for those writes any more, and flushing them here might never end.
  if (open_files_.any_unflushed()) {
    ++epoch_;
  }
}

std::shared_ptr<Volume> Volume::make_branch(Node root) const {
  std::error_code unknown;
  const Export entry{.path = std::filesystem::read_symlink(root.magic_path(), unknown)};
  auto branch = std::make_shared<Volume>(entry, std::move(root), epoch_, logger_);
  branch->trunk_id_ = id_;
  return branch;
}

Attributes Volume::seen(const Node& node) const noexcept {
  Attributes attributes = node.attributes;
  attributes.file_system = id_;
  return attributes;
}

Attributes Volume::current(Node& node) {
  const std::shared_lock true_mode(mode_mutex_);
  (void)node.refresh();
  return seen(node);
}

Outcome<UniqueFd> Volume::open_for(const Credentials& who, const Node& file, int flags,
                                   Access open) {
  if (file.attributes.type != FileType::regular) {
    return Errno{file.is_folder() ? EISDIR : EINVAL};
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
  if (node.attributes.type != FileType::regular && !node.is_folder()) {
    return {};
  }
  if (const auto written = open_files_.find(node, O_WRONLY)) {
    return flush(*written, Durability::data_and_metadata);
  }
  auto opened = open_despite_mode(node, O_RDONLY);
  if (!opened && !node.is_folder()) {
    opened = node.reopen(O_WRONLY);
  }
  if (opened && node.is_folder()) {
    return flush_folder(node, opened->get());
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

Outcome<void> Volume::flush_folder(const Node& folder, int descriptor) {
  // Some file systems have nothing to flush for a folder, and say EINVAL.
  return ::fsync(descriptor) == 0 || errno == EINVAL
             ? Outcome<void>()
             : flush_failed(folder.attributes.inode, last_errno());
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
