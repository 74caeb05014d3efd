#pragma once

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <thread>

#include "server/vfs/file_store.hpp"
#include "server/vfs/identity.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::storage {

namespace fs = std::filesystem;

template <typename Value>
int errno_of(const ErrnoOr<Value>& outcome) {
  return outcome ? 0 : outcome.error().number;
}

inline NfsCaller user(std::uint32_t uid, std::vector<std::uint32_t> groups = {}) {
  return {*Address::parse("192.0.2.1", 700), Credentials{uid, uid, std::move(groups)}};
}

/// Polls for the work of a background thread. The deadline only catches hangs.
inline bool eventually(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) {
      return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

/// How many descriptors this process has on what is below a directory.
inline std::size_t count_open_below(const fs::path& directory) {
  return std::ranges::count_if(fs::directory_iterator("/proc/self/fd"), [&](const auto& entry) {
    std::error_code closed;
    return fs::read_symlink(entry, closed).string().starts_with(directory.string() + "/");
  });
}

/// A store on one export. The parameter forces indexed handles.
class StoreTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    fs::create_directory(top_);
    fs::permissions(top_, fs::perms::all);
    start();
  }

  void TearDown() override {
    store_.reset();
    for (const fs::path& path : mounts_) {
      ::umount2(path.c_str(), MNT_DETACH);
    }
  }

  Result<void> open(const std::string& exports) {
    store_.reset();
    ParsedExports parsed = parse_exports(exports, "exports");
    EXPECT_TRUE(parsed.errors.empty()) << parsed.errors.front();
    auto opened = FileStore::open(std::move(parsed.table), {state_, log_, GetParam()});
    if (!opened) {
      return opened.error();
    }
    store_ = std::move(*opened);
    return {};
  }

  void start(const std::string& clients = "192.0.2.1(rw,no_root_squash)") {
    const auto opened = open(top_.string() + " " + clients);
    ASSERT_TRUE(opened) << opened.error().message;
    root_ = *store_->mount(me_, top_.string());
  }

  /// Mounts in a namespace of this process's own. Returns false without the right to.
  bool mount(const char* type, const fs::path& path, const std::string& options) {
    fs::create_directories(path);
    // Only once: an open store would stay in the old namespace.
    const bool is_own = !mounts_.empty() || (::unshare(CLONE_NEWNS) == 0 &&
                                             ::mount("", "/", "", MS_REC | MS_PRIVATE, "") == 0);
    if (!is_own || ::mount(type, path.c_str(), type, 0, options.c_str()) != 0) {
      return false;
    }
    mounts_.push_back(path);
    return true;
  }

  /// Starts anew on an ext4 of 64 MiB. It needs mkfs.ext4, a loop device and an earlier mount().
  bool start_on_a_disk() {
    store_.reset();
    const std::string command =
        "cd '" + scratch_.path().string() +
        "' && mkfs.ext4 -qb 4096 disk 64M >/dev/null && mount -o loop disk top";
    if (std::system(command.c_str()) != 0) {  // NOLINT(cert-env33-c,concurrency-mt-unsafe)
      return false;
    }
    mounts_.push_back(top_);
    fs::remove(state_ / "exports");  // Otherwise the export would wait for the tmpfs that it had.
    start();
    return true;
  }

  Handle make(const Handle& directory, std::string_view name, FileType type = FileType::regular,
              std::uint32_t mode = 0755) {
    return store_->create(me_, directory, name, {type, {.mode = mode}})->file.handle;
  }

  Handle find(const Handle& directory, std::string_view name) {
    return store_->lookup(me_, directory, name)->file.value().handle;
  }

  int write(const NfsCaller& caller, const Handle& file, std::string_view text) {
    return errno_of(
        store_->write(caller, file, 0, std::as_bytes(std::span(text)), Durability::data));
  }

  /// The file's first bytes, or the name of the error.
  std::string read(const NfsCaller& caller, const Handle& file) {
    std::string text(100, '\0');
    const auto got = store_->read(caller, file, 0, std::as_writable_bytes(std::span(text)));
    return got ? text.substr(0, got->size) : ::strerrorname_np(got.error().number);
  }

  /// Asks again while a search is on, as a client does.
  int probe(const Handle& file) {
    int number = EAGAIN;
    while (number == EAGAIN) {
      number = errno_of(store_->attributes(me_, file));
    }
    return number;
  }

  test::ScratchDirectory scratch_;
  fs::path top_ = scratch_.path() / "top";
  fs::path state_ = scratch_.path() / "state";
  std::shared_ptr<test::RecordingLogger> log_ = std::make_shared<test::RecordingLogger>();
  std::unique_ptr<FileStore> store_;
  std::vector<fs::path> mounts_;
  NfsCaller me_ = user(::geteuid());
  Handle root_;
};

inline std::string handle_kind_name(const testing::TestParamInfo<bool>& info) {
  return info.param ? "Indexed" : "Best";
}

}  // namespace rpcrdma::storage
