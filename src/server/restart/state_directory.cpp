#include "server/restart/state_directory.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sodium.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <chrono>
#include <thread>

#include "server/restart/durable_file.hpp"
#include "server/vfs/bytes.hpp"
#include "server/vfs/inode.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::string_view kFormat = "rpcrdma-state 1\n";
constexpr std::string_view kKeyPrefix = "rpcrdma-key 1 ";
constexpr std::size_t kMaxFileSize = 4096;

Error unusable(const std::filesystem::path& path, Errno why) {
  Error error = errno_error(why.number, "cannot use " + path.string());
  error.message += "; make the state directory writable, or choose another with --state-dir";
  return error;
}

/// Makes any missing parents too, and each new name durable.
ErrnoOr<void> make_directory(const std::filesystem::path& path, mode_t mode) {
  if (::access(path.c_str(), F_OK) == 0) {
    return {};
  }
  if (const auto made = make_directory(path.parent_path(), 0755); !made) {
    return made;
  }
  if (::mkdir(path.c_str(), mode) != 0 && errno != EEXIST) {
    return last_errno();
  }
  const UniqueFd parent(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return parent ? checked(::fsync(parent.get())) : ErrnoOr<void>();
}

/// Retries for a second, since a server that has just been killed takes a moment to release the
/// lock.
ErrnoOr<void> take_lock(int lock) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (true) {
    const auto taken = checked(::flock(lock, LOCK_EX | LOCK_NB));
    if (taken || std::chrono::steady_clock::now() > deadline) {
      return taken;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

std::string key_text(const SecretKey& key) {
  const std::string body = fmt::format("{}{:02x}", kKeyPrefix, fmt::join(key, ""));
  return fmt::format("{} {:016x}\n", body, digest(body));
}

bool parse_key(std::string_view text, SecretKey& key) {
  const std::size_t digits = key.size() * 2;
  return text.size() >= kKeyPrefix.size() + digits &&
         sodium_hex2bin(key.data(), key.size(), &text[kKeyPrefix.size()], digits, nullptr, nullptr,
                        nullptr) == 0 &&
         text == key_text(key);
}

Result<void> load_key(int directory, bool first_use, StateDirectory& state) {
  const auto text = read_whole_file(directory, "key", kMaxFileSize);
  if (text && parse_key(*text, state.key)) {
    return {};
  }
  const bool missing = !text && text.error().number == ENOENT;
  if (missing && first_use) {
    randombytes_buf(state.key.data(), state.key.size());
    const auto written = replace_file_durably(directory, "key", key_text(state.key));
    return written ? Result<void>() : unusable(state.path / "key", written.error());
  }
  if (!text && !missing && text.error().number != EFBIG) {
    return unusable(state.path / "key", text.error());
  }
  return Error{ErrorCode::system, EIO,
               fmt::format("the handle key {} is {}; restore it from a copy, or remove {} and have "
                           "every client mount again",
                           (state.path / "key").string(), missing ? "missing" : "damaged",
                           state.path.string())};
}

/// The format file is written last, so its absence marks a directory whose key no client has seen.
Result<void> load(int directory, StateDirectory& state) {
  const auto format = read_whole_file(directory, "format", kMaxFileSize);
  if (!format && format.error().number != ENOENT) {
    return unusable(state.path / "format", format.error());
  }
  if (format && *format != kFormat) {
    return Error{ErrorCode::system, EIO,
                 fmt::format("{} is damaged or from a later release; restore it, run that release, "
                             "or choose another directory with --state-dir",
                             (state.path / "format").string())};
  }
  if (auto loaded = load_key(directory, !format, state); !loaded || format) {
    return loaded;
  }
  const auto written = replace_file_durably(directory, "format", kFormat);
  return written ? Result<void>() : unusable(state.path / "format", written.error());
}

}  // namespace

Result<StateDirectory> StateDirectory::open(const std::filesystem::path& path) {
  if (sodium_init() < 0) {
    return errno_error(EIO, "cannot start libsodium");
  }
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(path, error);
  if (error) {
    return unusable(path, {error.value()});
  }
  StateDirectory state{.path = absolute.has_filename() ? absolute : absolute.parent_path()};
  if (const auto made = make_directory(state.path, 0700); !made) {
    return unusable(path, made.error());
  }
  const UniqueFd directory(::open(state.path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory) {
    state.lock.reset(
        ::openat(directory.get(), "lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  }
  if (!state.lock) {
    return unusable(path, last_errno());
  }
  if (const auto locked = take_lock(state.lock.get()); !locked) {
    if (locked.error().number != EWOULDBLOCK) {
      return unusable(path, locked.error());
    }
    return Error{
        ErrorCode::system, EBUSY,
        fmt::format("another server is using the state directory {}; stop it, or give this "
                    "one its own with --state-dir",
                    path.string())};
  }
  if (const auto loaded = load(directory.get(), state); !loaded) {
    return loaded.error();
  }
  auto inode = Inode::adopt(::openat(directory.get(), ".", O_PATH | O_CLOEXEC));
  if (!inode) {
    return unusable(path, inode.error());
  }
  state.inode = std::move(*inode);
  return state;
}

}  // namespace rpcrdma::storage
