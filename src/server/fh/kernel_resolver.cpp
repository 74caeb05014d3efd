// File ids that are the file system's own handles: nothing is stored, and any rename is harmless.

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include <array>
#include <chrono>
#include <cstring>
#include <thread>

#include "server/fh/resolver.hpp"

namespace rpcrdma::storage {
namespace {

class KernelHandle {
 public:
  KernelHandle() { get()->handle_bytes = MAX_HANDLE_SZ; }

  file_handle* get() noexcept { return reinterpret_cast<file_handle*>(storage_.data()); }
  char* bytes() noexcept { return storage_.data() + sizeof(file_handle); }

 private:
  alignas(file_handle) std::array<char, sizeof(file_handle) + MAX_HANDLE_SZ> storage_{};
};

/// open_by_handle_at(2), which returns a descriptor, or -1 with errno set.
///
/// While another process is creating a file that reuses the handle's inode number, the kernel's
/// iget_locked finds an inode that is marked I_CREATING, and the call fails with ENOMEM. Once that
/// creation is over the call gives the true answer, ESTALE. So ENOMEM is retried, for 255 ms in
/// all. Sleeping is safe because a resolver may block on the disk anyway: it runs only on workers
/// and on the threads that open exports, never on the event loop.
int open_by_handle(int mount, KernelHandle& handle) {
  constexpr std::chrono::milliseconds kLongestPause{128};
  for (std::chrono::milliseconds pause{1};; pause *= 2) {
    const int opened = ::open_by_handle_at(mount, handle.get(), O_PATH | O_CLOEXEC);
    if (opened >= 0 || errno != ENOMEM || pause > kLongestPause) {
      return opened;
    }
    std::this_thread::sleep_for(pause);
  }
}

class KernelResolver final : public HandleResolver {
 public:
  KernelResolver(const Inode& root, UniqueFd mount, std::size_t max_id_size)
      : root_(root),
        mount_(std::move(mount)),
        max_id_size_(max_id_size),
        is_whole_mount_(is_mount_root(root.fd(), "")),
        has_true_paths_(is_local_file_system(file_system_type(root))),
        root_path_(root.path()) {}

  HandleKind kind() const noexcept override { return HandleKind::kernel; }

  ErrnoOr<Inode> find(const FileId& id) override {
    KernelHandle handle;
    handle.get()->handle_type = id.type;
    handle.get()->handle_bytes =
        static_cast<unsigned>(id.bytes.copy(handle.bytes(), MAX_HANDLE_SZ));
    auto inode = Inode::adopt(open_by_handle(mount_.get(), handle));
    if (!inode) {
      const int number = inode.error().number;
      return Errno{number == ENOENT || number == EINVAL ? ESTALE : number};
    }
    // The kernel still finds a deleted file that something holds open.
    if (inode->attributes.nlink == 0) {
      return Errno{ESTALE};
    }
    // The climb is only for a directory whose path does not settle the matter.
    if (inode->is_directory() && !(has_true_paths_ && is_still_inside(*inode)) &&
        !inode->same_file(root_)) {
      if (const auto inside = check_beneath_root(*inode); !inside) {
        return inside.error();
      }
    }
    if (!inode->is_directory() && is_seen_outside(*inode)) {
      return Errno{ESTALE};
    }
    return inode;
  }

  bool is_still_inside(const Inode& file) const override {
    if (file.attributes.nlink == 0) {
      return false;
    }
    if (file.is_directory()) {
      return file.same_file(root_) || file.has_path_below(root_.path());
    }
    return is_whole_mount_ || file.attributes.nlink > 1 || file.has_path_below(root_path_);
  }

  std::optional<FileId> known_id(const Inode& file) const override { return kernel_file_id(file); }

  ObservedFile observe(std::string name, const Inode& file) const override {
    return {.name = std::move(name), .id = kernel_file_id(file)};
  }

  ErrnoOr<void> identify(const Inode& /*directory*/, std::span<ObservedFile> files) override {
    for (const ObservedFile& file : files) {
      if (!file.id || file.id->bytes.size() > max_id_size_) {
        return Errno{EOVERFLOW};
      }
    }
    return {};
  }

  ErrnoOr<void> move(NameInDirectory /*from*/, std::optional<NameInDirectory> /*to*/,
                     const Function<ErrnoOr<void>()>& change) override {
    return change();
  }

 private:
  /// The kernel knows the path of a file whose dentry it has cached, as after a rename. It gives
  /// only one of several links, and a directory above may be renamed meanwhile, so the path is a
  /// hint.
  bool is_seen_outside(const Inode& file) const {
    if (is_whole_mount_ || file.attributes.nlink > 1) {
      return false;
    }
    const std::string path = file.path();
    if (path.size() <= 1 || path.starts_with(root_path_ + "/")) {
      return false;
    }
    const std::size_t slash = path.rfind('/');
    const auto parent = Inode::adopt(::open(path.substr(0, slash + 1).c_str(), O_PATH | O_CLOEXEC));
    const auto named = parent ? parent->child(path.substr(slash + 1)) : parent.error();
    if (!named || !named->same_file(file) || named->attributes.nlink > 1 ||
        parent->same_file(root_)) {
      return false;
    }
    const ErrnoOr<void> inside = check_beneath_root(*parent);
    return !inside && inside.error().number == ESTALE;
  }

  /// Climbs by ever longer `../..` paths, which takes one system call a level.
  ErrnoOr<void> check_beneath_root(const Inode& directory) const {
    constexpr std::size_t kLongestClimb = 192;
    const dev_t dev = makedev(root_.dev.major, root_.dev.minor);
    UniqueFd base;
    std::string path;
    for (std::uint64_t below = directory.attributes.ino;;) {
      const int from = base ? base.get() : directory.fd();
      path += "../";
      struct stat above{};
      if (::fstatat(from, path.c_str(), &above, 0) != 0) {
        return errno == ENOENT ? Errno{ESTALE} : last_errno();
      }
      if (above.st_dev != dev || above.st_ino == below) {
        return Errno{ESTALE};
      }
      if (above.st_ino == root_.attributes.ino) {
        return {};
      }
      below = above.st_ino;
      if (path.size() >= kLongestClimb) {
        const int higher = ::openat(from, path.c_str(), O_PATH | O_CLOEXEC);
        if (higher < 0) {
          return last_errno();
        }
        base.reset(higher);
        path.clear();
      }
    }
  }

  const Inode& root_;
  UniqueFd mount_;  ///< open_by_handle_at takes no O_PATH descriptor.
  std::size_t max_id_size_;
  bool is_whole_mount_;  ///< Then no path outside it can be seen.
  bool has_true_paths_;  ///< No other machine renames its directories.
  std::string root_path_;
};

/// Root in a user namespace may be allowed to open directories by handle, and nothing else. Without
/// O_DIRECTORY the kernel demands the full privilege, so finding the root proves it.
bool can_find_root(HandleResolver& resolver, const Inode& root) {
  ObservedFile seen = resolver.observe({}, root);
  if (!resolver.identify(root, {&seen, 1})) {
    return false;
  }
  const auto found = resolver.find(*seen.id);
  return found && found->same_file(root);
}

}  // namespace

std::optional<FileId> kernel_file_id(const Inode& file, int flags) {
  KernelHandle handle;
  int mount_id = 0;
  if (::name_to_handle_at(file.fd(), "", handle.get(), &mount_id, AT_EMPTY_PATH | flags) != 0 ||
      handle.get()->handle_type > 0xff) {
    return std::nullopt;
  }
  return FileId{HandleKind::kernel, static_cast<std::uint8_t>(handle.get()->handle_type),
                std::string(handle.bytes(), handle.get()->handle_bytes)};
}

std::uint32_t file_system_type(const Inode& file) {
  struct statfs facts{};
  return ::fstatfs(file.fd(), &facts) == 0 ? static_cast<std::uint32_t>(facts.f_type) : 0;
}

/// A FUSE handle lasts only while the kernel caches the file, and an overlay's vary in size.
bool has_lasting_handles(std::uint32_t type) noexcept {
  return type != FUSE_SUPER_MAGIC && type != OVERLAYFS_SUPER_MAGIC;
}

bool is_local_file_system(std::uint32_t type) noexcept {
  return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
         type == TMPFS_MAGIC;
}

std::unique_ptr<HandleResolver> make_kernel_resolver(const Inode& root, std::size_t max_id_size) {
  auto mount = root.reopen(O_RDONLY | O_DIRECTORY);
  if (!mount || !has_lasting_handles(file_system_type(root))) {
    return nullptr;
  }
  auto resolver = std::make_unique<KernelResolver>(root, std::move(*mount), max_id_size);
  return can_find_root(*resolver, root) ? std::move(resolver) : nullptr;
}

}  // namespace rpcrdma::storage
