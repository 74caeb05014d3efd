#include "client/dir/changes/retransmitted.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <ctime>
#include <utility>

#include "support/printable.hpp"

namespace rpcrdma::client {
namespace {

template <typename Value>
bool may_be_duplicate(const Caller& caller, const FileResult<Value>& outcome,
                      int error_of_a_second_run) {
  const bool is_in_doubt =
      caller.receipt && caller.receipt->outcome() == Receipt::Outcome::in_doubt;
  return !outcome && (outcome.error().retransmitted || is_in_doubt) &&
         outcome.error().number == error_of_a_second_run;
}

std::string_view operation_that_makes(const NewFile& file) {
  switch (file.mode & S_IFMT) {
    case S_IFREG:
      return "create";
    case S_IFDIR:
      return "mkdir";
    case S_IFLNK:
      return "symlink";
    default:
      return "mknod";
  }
}

enum class Creator : std::uint8_t { ourselves, another, unknown };

/// Decides who created `found`. Programs use mkdir and O_EXCL as locks, so those two need proof.
/// For the rest it is enough that the file is what our call would have left.
Async<Creator> creator_of(MetadataOps& metadata_ops, const Caller& caller,
                          const LookupResult& found, const NewFile& file) {
  const Attributes& attributes = found.attributes;
  if ((attributes.mode & S_IFMT) != (file.mode & S_IFMT)) {
    co_return Creator::another;
  }
  if (file.accessed) {
    const bool has_our_mark = attributes.accessed.tv_sec == file.accessed->tv_sec &&
                              attributes.accessed.tv_nsec == file.accessed->tv_nsec;
    if (has_our_mark || S_ISDIR(file.mode)) {
      co_return has_our_mark ? Creator::ourselves : Creator::unknown;
    }
  }
  bool is_alike = !S_ISREG(file.mode) || attributes.size == 0;
  if (S_ISLNK(file.mode)) {
    const auto target = co_await metadata_ops.read_link(caller, found.handle);
    if (!target) {
      co_return Creator::unknown;
    }
    is_alike = *target == file.link_target;
  } else if (S_ISBLK(file.mode) || S_ISCHR(file.mode)) {
    is_alike = attributes.device == file.device;
  }
  if (!is_alike) {
    co_return Creator::another;
  }
  // The file has no create verifier or atime mark of ours, but the server may have crashed before
  // it could store one.
  co_return file.exclusive ? Creator::unknown : Creator::ourselves;
}

/// Sets the access time to our clock's nanoseconds, to serve as a create verifier. MKDIR has no
/// real one, and an exclusive CREATE would need a second call to set the mode.
NewFile with_atime_mark(NewFile file, const Attributes& directory, Receipt* receipt) {
  constexpr std::uint64_t kPerSecond = 1'000'000'000;
  if (const auto mark = receipt != nullptr ? receipt->choice() : std::nullopt) {
    file.accessed = {static_cast<time_t>(*mark / kPerSecond),
                     static_cast<long>(*mark % kPerSecond)};
    return file;
  }
  const bool keeps_nanoseconds = directory.changed.tv_nsec % 1000 != 0;
  if (S_ISDIR(file.mode) || (file.exclusive && keeps_nanoseconds)) {
    (void)std::timespec_get(&file.accessed.emplace(), TIME_UTC);
    if (receipt != nullptr) {
      receipt->choose(static_cast<std::uint64_t>(file.accessed->tv_sec) * kPerSecond +
                      static_cast<std::uint64_t>(file.accessed->tv_nsec));
    }
  }
  return file;
}

}  // namespace

AsyncResult<LookupResult> RetransmitSafeOps::make(const Caller& caller, const Inode& parent,
                                                  std::string_view name, const NewFile& file) {
  const FileHandle& directory = parent.handle;
  const auto earlier = co_await context_.earlier_outcome(caller);
  if (!earlier) {
    co_return earlier.error();
  }
  if (*earlier == Receipt::Outcome::done) {
    auto found = co_await find_made(caller, directory, name, file);
    if (found || found.error().number != ENOENT) {
      co_return found;
    }
  }
  const NewFile sent = with_atime_mark(file, parent.cache.get(), caller.receipt.get());
  auto made = co_await directory_ops_.make(caller, directory, name, sent);
  if (!may_be_duplicate(caller, made, EEXIST)) {
    co_return made;
  }
  auto found = co_await directory_ops_.lookup(caller, directory, name);
  Creator creator = Creator::unknown;
  if (found) {
    creator = co_await creator_of(metadata_ops_, caller, *found, sent);
  }
  if (creator == Creator::unknown) {
    log_in_doubt(context_, operation_that_makes(file), name);
  }
  co_return std::move(creator == Creator::ourselves ? found : made);
}

/// Finishes a make() whose call succeeded for a predecessor.
AsyncResult<LookupResult> RetransmitSafeOps::find_made(const Caller& caller,
                                                       const FileHandle& directory,
                                                       std::string_view name, const NewFile& file) {
  auto found = co_await directory_ops_.lookup(caller, directory, name);
  if (!found || !file.exclusive || caller.receipt->choice()) {
    co_return found;
  }
  // With no atime mark it was made with a create verifier, which a second call had to clear. On
  // version 3 that call also gives the file its mode.
  constexpr timespec kNow{0, UTIME_NOW};
  const AttributeChanges changes{
      .permissions = file.umask ? std::nullopt : std::optional(file.mode & ALLPERMS),
      .accessed = kNow,
      .modified = kNow};
  const auto after = co_await metadata_ops_.set_attributes(caller, found->handle, changes, nullptr);
  if (!after) {
    co_return after.error();
  }
  found->attributes = after->value_or(found->attributes);
  co_return found;
}

AsyncResult<BothChanged> RetransmitSafeOps::link(const Caller& caller, const FileHandle& file,
                                                 const FileHandle& directory,
                                                 std::string_view name) {
  const auto earlier = co_await context_.earlier_outcome(caller);
  if (!earlier) {
    co_return earlier.error();
  }
  if (*earlier == Receipt::Outcome::done) {
    const auto attributes = co_await metadata_ops_.get_attributes(caller, file);
    co_return BothChanged{attributes ? MaybeAttributes(*attributes) : std::nullopt};
  }
  const auto linked = co_await directory_ops_.link(caller, file, directory, name);
  if (!may_be_duplicate(caller, linked, EEXIST)) {
    co_return linked;
  }
  // A server may give one file a handle for each of its names, so compare file ids.
  const auto original = co_await metadata_ops_.get_attributes(caller, file);
  const auto found = co_await directory_ops_.lookup(caller, directory, name);
  if (!original || !found) {
    log_in_doubt(context_, "link", name);
  } else if (found->attributes.file_id == original->file_id) {
    co_return BothChanged{found->attributes, found->directory};
  }
  co_return linked;
}

AsyncResult<MaybeAttributes> RetransmitSafeOps::remove(const Caller& caller,
                                                       const FileHandle& directory,
                                                       std::string_view name, bool is_directory) {
  const auto removed = co_await directory_ops_.remove(caller, directory, name, is_directory);
  // The name existed and is now gone, which is all that the caller wanted.
  if (may_be_duplicate(caller, removed, ENOENT)) {
    co_return MaybeAttributes();
  }
  co_return removed;
}

AsyncResult<BothChanged> RetransmitSafeOps::rename(const Caller& caller, std::uint64_t file_id,
                                                   const FileHandle& from_directory,
                                                   std::string_view from_name,
                                                   const FileHandle& to_directory,
                                                   std::string_view to_name) {
  const auto renamed =
      co_await directory_ops_.rename(caller, from_directory, from_name, to_directory, to_name);
  if (!may_be_duplicate(caller, renamed, ENOENT)) {
    co_return renamed;
  }
  const auto found = co_await directory_ops_.lookup(caller, to_directory, to_name);
  if (found && found->attributes.file_id == file_id) {
    co_return BothChanged{};
  }
  log_in_doubt(context_, "rename", from_name);
  co_return renamed;
}

void log_in_doubt(const Context& context, std::string_view operation, std::string_view name) {
  context.log({.level = LogLevel::warn,
               .event = "in_doubt",
               .message = fmt::format(
                   "{} of '{}' failed when it was sent again, but may have worked the first time",
                   operation, printable(name)),
               .fields = {{"operation", std::string(operation)}, {"name", std::string(name)}}});
}

}  // namespace rpcrdma::client
