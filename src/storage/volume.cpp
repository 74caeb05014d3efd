#include "storage/volume.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "storage/identity.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {

Volume::Volume(const Export& entry, Node root, std::atomic<WriteEpoch>& epoch, Logger* logger)
    : entry_(entry),
      root_(std::move(root)),
      id_(export_id_of(entry, root_)),
      epoch_(epoch),
      logger_(logger) {}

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

Outcome<UniqueFd> Volume::open_for(const Credentials& who, const Node& file, int flags) {
  if (file.attributes.type != FileType::regular) {
    return Errno{file.is_folder() ? EISDIR : EINVAL};
  }
  bool entitled = false;
  auto opened = act_as(who, [&] {
    auto attempt = file.reopen(flags);
    entitled =
        !attempt && attempt.error().number == EACCES &&
        (file.attributes.uid == acting_uid(who) || (flags == O_RDONLY && file.permits(X_OK)));
    return attempt;
  });
  return entitled ? open_despite_mode(file, flags) : std::move(opened);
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
      ::chmod(path.c_str(), now.st_mode | (flags == O_WRONLY ? S_IWUSR : S_IRUSR)) != 0) {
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
  auto opened = open_despite_mode(node, O_RDONLY);
  if (!opened && !node.is_folder()) {
    opened = node.reopen(O_WRONLY);
  }
  if (opened) {
    return flush(node, opened->get(), Durability::data_and_metadata);
  }
  // Such as another user's drop box, which can be changed but not opened.
  const auto file_system = root_.reopen(O_RDONLY | O_DIRECTORY);
  if (!file_system) {
    return file_system.error();
  }
  const auto flushed = checked(::syncfs(file_system->get()));
  if (!flushed) {
    ++epoch_;
  }
  return flushed;
}

Outcome<void> Volume::flush(const Node& node, int descriptor, Durability durability) {
  // The kernel may report a lost write to just one flush. Any other flush of that file must not
  // return, and read the epoch, until this one has changed it.
  std::unique_lock one_at_a_time(flush_mutexes_[stripe(node)], std::defer_lock);
  if (!node.is_folder()) {
    one_at_a_time.lock();
  }
  const auto flushed =
      checked(durability == Durability::data ? ::fdatasync(descriptor) : ::fsync(descriptor));
  if (flushed || (node.is_folder() && flushed.error().number == EINVAL)) {
    return {};  // Some file systems have nothing to flush for a folder, and say EINVAL.
  }
  ++epoch_;
  if (logger_ != nullptr) {
    logger_->write(
        {LogLevel::error,
         "flush_failed",
         fmt::format("cannot flush inode {} of {}: {}; clients will send their uncommitted writes "
                     "again; check the disk and its free space",
                     node.attributes.inode, entry_.path, describe_errno(flushed.error().number)),
         {{"export", entry_.path}, {"errno", -flushed.error().number}}});
  }
  return flushed;
}

}  // namespace rpcrdma::storage
