#include "fuzz/rig/served_tree.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstring>
#include <filesystem>

#include "server/vfs/bytes.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fuzz {
namespace {

namespace fs = std::filesystem;

std::string in_top(std::string_view path) { return fmt::format("{}/{}", ServedTree::kTop, path); }

void put_directory(const std::string& path, mode_t mode) {
  require(::mkdir(path.c_str(), mode) == 0, "a directory can be made");
}

void put_file(const std::string& path, std::string_view text, mode_t mode, off_t offset = 0) {
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, mode));
  require(::pwrite(file.get(), text.data(), text.size(), offset) == std::ssize(text),
          "a file can be written");
  ::fsetxattr(file.get(), "user.file", text.data(), text.size(), 0);  // Not before Linux 6.6.
}

void put_tmpfs(const std::string& path, const char* options) {
  put_directory(path, 0755);
  require(::mount("tmpfs", path.c_str(), "tmpfs", MS_NODEV, options) == 0, "a tmpfs mounts");
}

void put_samples(const std::string& directory) {
  put_file(directory + "/file", "thirteen byte", 0666);
  put_directory(directory + "/directory", 0777);
  put_file(directory + "/directory/file", "after a hole", 0644, 9000);
  fs::create_symlink(in_top("canary"), directory + "/link");
  fs::create_symlink("..", directory + "/up");
  require(::mkfifo((directory + "/fifo").c_str(), 0666) == 0, "a FIFO can be made");
}

}  // namespace

ServedTree::ServedTree() : secret_(fmt::format("secret{:016x}", storage::random_u64())) {
  ::umask(0);
  put_tmpfs(kTop, "size=2m,nr_inodes=256,mode=777");
  hide_secret_in(kTop);
  put_directory(in_top("unlisted"), 0777);
  hide_secret_in(in_top("unlisted"));
  put_tmpfs(in_top("ro"), "size=16m,mode=777");
  put_samples(in_top("ro"));
  put_tmpfs(in_top("ro/branch"), "size=1m,mode=777");
  put_samples(in_top("ro/branch"));
  put_directory(kStateDirectory, 0777);
  hide_secret_in(kStateDirectory);
  put_directory(in_top("ro/state/clients"), 0700);
  reset();

  storage::ParsedExports parsed =
      storage::parse_exports(fmt::format("{0}/rw -rw,insecure,no_root_squash 127.0.0.1 127.0.0.2\n"
                                         "{0}/squashed 127.0.0.0/30(rw,insecure,async)\n"
                                         "{0}/ro 127.0.0.0/30(ro,insecure,no_root_squash)\n"
                                         "{0}/unlisted {1}(rw,insecure,no_root_squash)\n",
                                         kTop, kOtherHost),
                             "exports");
  require(parsed.errors.empty() && parsed.table.size() == 4, "the exports parse");
  table_ = std::move(parsed.table);
}

void ServedTree::hide_secret_in(const std::string& directory) const {
  put_file(directory + "/canary", secret_, 0666);
  put_file(directory + "/" + secret_, "", 0666);
}

void ServedTree::reset() {
  for (const char* path : {"rw", "squashed", "ro/state/index"}) {
    fs::remove_all(in_top(path));
  }
  for (const fs::directory_entry& record : fs::directory_iterator(in_top("ro/state/clients"))) {
    if (record.path().filename() != "server") {
      fs::remove(record);
    }
  }
  put_directory(in_top("rw"), 0777);
  put_samples(in_top("rw"));
  put_directory(in_top("squashed"), 01777);
  put_file(in_top("squashed/file"), "open to all", 0666);
  put_file(in_top("squashed/canary"), secret_, 0600);
  put_directory(in_top("squashed/closed"), 0700);
  put_directory(in_top("squashed/closed/directory"), 0777);
  hide_secret_in(in_top("squashed/closed/directory"));
  guarded_ = describe_guarded_files();
}

storage::ExportTable ServedTree::exports(bool narrow, bool crossmnt) const {
  storage::ExportTable table = table_;
  for (storage::ExportEntry& entry : table) {
    if (narrow && entry.path.ends_with("/rw")) {
      entry.rules.pop_back();
    }
    entry.rules.front().options.crossmnt = crossmnt;
  }
  return table;
}

bool ServedTree::holds_secret(Bytes bytes) const {
  return text_of(bytes).find(secret_) != std::string_view::npos;
}

std::string ServedTree::describe_guarded_files() {
  std::string all;
  for (const std::string_view path :
       {"", "canary", "unlisted", "unlisted/canary", "ro", "ro/file", "ro/directory",
        "ro/directory/file", "ro/link", "ro/branch", "ro/branch/file", "ro/state/canary",
        "squashed/closed", "squashed/closed/directory", "squashed/canary"}) {
    struct stat facts{};
    require(::lstat(in_top(path).c_str(), &facts) == 0, "no guarded file is removed");
    // Where the kernel allows it, anyone may link to a file, which changes its change time.
    const timespec time = path == "squashed/canary" ? facts.st_mtim : facts.st_ctim;
    all += fmt::format("{} {} {} {} {} {}\n", facts.st_ino, facts.st_mode, facts.st_uid,
                       facts.st_size, time.tv_sec, time.tv_nsec);
  }
  return all;
}

void ServedTree::require_guarded_files_unchanged() const {
  require(describe_guarded_files() == guarded_, "nothing changes that the exports do not offer");
}

bool ServedTree::some_file_has(std::uint64_t offset, Bytes data) {
  std::string found(data.size(), '\0');
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(kTop)) {
    if (!entry.is_symlink() && entry.is_regular_file()) {
      const UniqueFd file(::open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
      const ssize_t size =
          ::pread(file.get(), found.data(), found.size(), static_cast<off_t>(offset));
      if (size == std::ssize(found) && found == text_of(data)) {
        return true;
      }
    }
  }
  return data.empty();
}

}  // namespace rpcrdma::fuzz
