#include "server/exports/export_history.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <set>

#include "rpcrdma/xdr.hpp"
#include "server/exports/export_id.hpp"
#include "server/fh/resolver.hpp"
#include "server/restart/boot_stamp.hpp"
#include "server/restart/durable_file.hpp"
#include "server/vfs/bytes.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

constexpr const char* kHistoryName = "exports";
constexpr std::string_view kHistoryHeader = "rpcrdma-exports 1\n";
constexpr std::size_t kMaxHistorySize = std::size_t{64} << 20;
constexpr std::size_t kHistoryDigestSize = 8;

bool has_no_entries(const Inode& directory) {
  const auto at_end = read_names(
      directory, 0, [](const ListedName& entry) { return is_dot_or_dot_dot(entry.name); });
  return at_end && *at_end;
}

ErrnoOr<void> save_history(const std::filesystem::path& directory, std::string_view bytes) {
  const UniqueFd opened(::open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return opened ? replace_file_durably(opened.get(), kHistoryName, bytes) : last_errno();
}

}  // namespace

Placement Placement::of(const std::string& path, const Inode& root) {
  std::filesystem::path mount_point = path;
  while (mount_point.has_relative_path() && !is_mount_root(AT_FDCWD, mount_point.c_str())) {
    mount_point = mount_point.parent_path();
  }
  return {.directory = lasting_id_of(root).value_or(replica_id_of(root)),
          .file_system = file_system_id_of(root),
          .mount_point = mount_point,
          .boot = file_system_type(root) == TMPFS_MAGIC ? this_boot() : ""};
}

Result<void> ExportHistory::load(const std::filesystem::path& state_directory) {
  directory_ = state_directory;
  const std::string path = directory_ / kHistoryName;
  const auto bytes = read_whole_file(AT_FDCWD, path.c_str(), kMaxHistorySize);
  if (!bytes) {
    const int number = bytes.error().number;
    return number == ENOENT ? Result<void>() : errno_error(number, "cannot read " + path);
  }
  if (!parse(*bytes)) {
    return Error{ErrorCode::system, EIO,
                 fmt::format("{} is damaged or from a later release; restore it, or remove it and "
                             "have the clients of any reused fsid= mount again",
                             path)};
  }
  return {};
}

bool ExportHistory::parse(std::string_view bytes) {
  XdrReader reader(
      std::as_bytes(std::span(bytes.substr(std::min(bytes.size(), kHistoryHeader.size())))));
  for (std::uint32_t left = reader.get_u32(); left > 0 && reader.ok(); --left) {
    const std::string fsid(reader.get_string(PATH_MAX));
    first_roots_[fsid] = reader.get_u64();
  }
  for (std::uint32_t left = reader.get_u32(); left > 0 && reader.ok(); --left) {
    Known& known = known_[std::string(reader.get_string(PATH_MAX))];
    Placement& placement = known.placement;
    placement.directory = reader.get_u64();
    placement.file_system = reader.get_u64();
    placement.mount_point = reader.get_string(PATH_MAX);
    placement.boot = reader.get_string(PATH_MAX);
    known.id = reader.get_u64();
    for (std::uint32_t fsids = reader.get_u32(); fsids > 0 && reader.ok(); --fsids) {
      known.fsids.emplace(reader.get_string(PATH_MAX));
    }
  }
  return reader.ok() && reader.remaining() == kHistoryDigestSize && encoded() == bytes;
}

std::string ExportHistory::encoded() const {
  XdrWriter writer;
  writer.put_u32(static_cast<std::uint32_t>(first_roots_.size()));
  for (const auto& [fsid, root] : first_roots_) {
    writer.put_string(fsid);
    writer.put_u64(root);
  }
  writer.put_u32(static_cast<std::uint32_t>(known_.size()));
  for (const auto& [path, known] : known_) {
    writer.put_string(path);
    writer.put_u64(known.placement.directory);
    writer.put_u64(known.placement.file_system);
    writer.put_string(known.placement.mount_point);
    writer.put_string(known.placement.boot);
    writer.put_u64(known.id);
    writer.put_u32(static_cast<std::uint32_t>(known.fsids.size()));
    for (const std::string& fsid : known.fsids) {
      writer.put_string(fsid);
    }
  }
  std::string bytes(kHistoryHeader);
  bytes += as_text(writer.finish().stream.bytes());
  append_u64(bytes, digest(bytes));
  return bytes;
}

/// The first directory to have an fsid gets an id that depends on the fsid alone, so that handles
/// made without a history file stay valid. All clients of an export share its id, which therefore
/// lasts while any of their rules keeps its fsid.
ExportIdentity ExportHistory::identify(const ExportEntry& entry, const Inode& root) const {
  ExportIdentity identity{.fsids = entry.fsids,
                          .root = replica_id_of(root),
                          .placement = Placement::of(entry.path, root)};
  if (entry.fsids.empty()) {
    identity.id = export_id_of(entry.path, root);
    return identity;
  }
  const std::lock_guard lock(mutex_);
  if (const auto last = known_.find(entry.path);
      last != known_.end() && last->second.placement.directory == identity.placement.directory &&
      std::ranges::find_first_of(entry.fsids, last->second.fsids) != entry.fsids.end()) {
    identity.id = last->second.id;
    return identity;
  }
  const auto was_first = [&](const std::string& fsid) {
    const auto first = first_roots_.find(fsid);
    return first != first_roots_.end() && first->second == identity.root;
  };
  const auto kept = std::ranges::find_if(entry.fsids, was_first);
  const std::string& fsid = kept != entry.fsids.end() ? *kept : *entry.fsids.begin();
  std::string source = "fsid " + fsid;
  if (first_roots_.contains(fsid) && !was_first(fsid)) {
    append_u64(source.append(" again "), identity.root);
  }
  identity.id = digest(source);
  identity.fsid = fsid;
  return identity;
}

std::optional<std::string> ExportHistory::reason_to_wait(const std::string& path,
                                                         const Placement& found, const Inode& root,
                                                         bool is_reload) const {
  std::unique_lock lock(mutex_);
  const auto entry = known_.find(path);
  if (entry == known_.end() || entry->second.placement.directory == found.directory) {
    return std::nullopt;
  }
  const Placement before = entry->second.placement;
  const bool was_served = entry->second.was_served;
  lock.unlock();

  if (found.mount_point.size() < before.mount_point.size()) {
    if (is_reload && !has_no_entries(root)) {
      return std::nullopt;
    }
    return fmt::format(
        "nothing is mounted on {1}, as there was when {0} was last served; mount "
        "it, or to serve the directory underneath, put a file there and reload",
        path, before.mount_point);
  }
  const bool is_next_tmpfs =
      !before.boot.empty() && !found.boot.empty() && before.boot != found.boot;
  if (found.file_system == before.file_system || is_next_tmpfs || is_reload || was_served) {
    return std::nullopt;
  }
  return fmt::format(
      "{} is on another file system than when it was last served; mount the old "
      "one, or reload to serve this one",
      path);
}

void ExportHistory::forget_all_but(const ExportTable& table) {
  std::set<std::string_view> paths;
  for (const ExportEntry& entry : table) {
    paths.insert(entry.path);
    paths.insert(entry.aliases.begin(), entry.aliases.end());
  }
  const std::lock_guard lock(mutex_);
  if (std::erase_if(known_, [&](const auto& known) { return !paths.contains(known.first); }) > 0) {
    is_saved_ = false;
  }
}

void ExportHistory::remember(const Served& served, Logger* logger) {
  const std::lock_guard saving(saving_mutex_);
  std::unique_lock lock(mutex_);
  for (const auto& [path, identity] : served) {
    const bool is_new_fsid =
        identity.fsid && first_roots_.try_emplace(*identity.fsid, identity.root).second;
    const Known before =
        std::exchange(known_[path], {identity.placement, identity.id, identity.fsids, true});
    is_saved_ = is_saved_ && !is_new_fsid && before.placement == identity.placement &&
                before.id == identity.id && before.fsids == identity.fsids;
  }
  if (std::exchange(is_saved_, true)) {
    return;
  }
  const std::string bytes = encoded();
  lock.unlock();
  const ErrnoOr<void> saved = save_history(directory_, bytes);
  lock.lock();
  is_saved_ = is_saved_ && saved;
  if (!std::exchange(logged_failure_, !saved) && !saved && logger != nullptr) {
    logger->write(
        {LogLevel::error,
         "records_failed",
         fmt::format("cannot write {}: {}; trying again each second; check that disk and "
                     "its free space",
                     (directory_ / kHistoryName).string(), describe_errno(saved.error().number)),
         {{"errno", -saved.error().number}}});
  }
}

bool ExportHistory::is_saved() const {
  const std::lock_guard lock(mutex_);
  return is_saved_;
}

}  // namespace rpcrdma::storage
