#include "admin/control/mount_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <deque>
#include <filesystem>
#include <fstream>
#include <optional>

#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::control {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMountTable = "/proc/self/mountinfo";
constexpr int kMaxLinks = 40;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

/// The kernel writes a space, tab, newline or backslash as a backslash and three octal digits.
std::string unescape(std::string_view field) {
  std::string text;
  while (!field.empty()) {
    unsigned char byte = 0;
    const bool escaped =
        field.size() >= 4 && field.front() == '\\' &&
        std::from_chars(field.data() + 1, field.data() + 4, byte, 8).ptr == field.data() + 4;
    text += escaped ? static_cast<char>(byte) : field.front();
    field.remove_prefix(escaped ? 4 : 1);
  }
  return text;
}

std::optional<std::uint64_t> owner_in(std::string_view options) {
  constexpr std::string_view kKey = "user_id=";
  for (const std::string_view option : split(options, ',')) {
    if (option.starts_with(kKey)) {
      return parse_count(option.substr(kKey.size()));
    }
  }
  return std::nullopt;
}

/// proc(5): ID PARENT DEVICE ROOT MOUNT-POINT OPTIONS [TAG...] - TYPE SOURCE SUPERBLOCK-OPTIONS
std::optional<MountEntry> parse_line(std::string_view line) {
  const std::vector<std::string_view> fields = split(line, ' ');
  const auto dash = std::ranges::find(fields, "-");
  if (dash - fields.begin() < 6 || fields.end() - dash < 4 || dash[1] != "fuse.rpcrdma") {
    return std::nullopt;
  }
  const std::optional<std::uint64_t> owner = owner_in(dash[3]);
  if (!owner) {
    return std::nullopt;
  }
  return MountEntry{.mount_point = unescape(fields[4]),
                    .source = unescape(dash[2]),
                    .device = std::string(fields[2]),
                    .owner = static_cast<uid_t>(*owner)};
}

const MountEntry* topmost_at(const std::vector<MountEntry>& mounts, const fs::path& path) {
  const auto found = std::find_if(mounts.rbegin(), mounts.rend(), [&](const MountEntry& mount) {
    return mount.mount_point == path.native();
  });
  return found == mounts.rend() ? nullptr : &*found;
}

bool is_within_any(const std::vector<MountEntry>& mounts, const fs::path& path) {
  return std::ranges::any_of(mounts, [&](const MountEntry& mount) {
    return (path / "").native().starts_with((fs::path(mount.mount_point) / "").native());
  });
}

/// Like realpath(3), except that names inside our mounts are not looked up.
fs::path resolve_outside(const std::vector<MountEntry>& mounts, const fs::path& absolute) {
  std::deque<fs::path> names(absolute.begin(), absolute.end());
  fs::path resolved;
  for (int links = 0; !names.empty() && links <= kMaxLinks;) {
    const fs::path name = std::move(names.front());
    names.pop_front();
    if (name == "..") {
      resolved = resolved.parent_path();
    } else if (!name.empty() && name != ".") {
      const fs::path next = resolved / name;
      std::error_code not_a_link;
      const fs::path target =
          is_within_any(mounts, next) ? fs::path() : fs::read_symlink(next, not_a_link);
      if (target.empty()) {
        resolved = next;
      } else {
        names.insert(names.begin(), target.begin(), target.end());
        ++links;
      }
    }
  }
  return resolved;
}

}  // namespace

std::vector<MountEntry> parse_mount_table(std::string_view text) {
  std::vector<MountEntry> mounts;
  for (const std::string_view line : split(text, '\n')) {
    if (std::optional<MountEntry> mount = parse_line(line)) {
      mounts.push_back(std::move(*mount));
    }
  }
  return mounts;
}

Result<std::vector<MountEntry>> read_mount_table() {
  std::ifstream file(kMountTable);
  if (!file) {
    return errno_error(errno, "cannot read /proc/self/mountinfo");
  }
  std::string text;
  std::getline(file, text, '\0');
  return parse_mount_table(text);
}

Result<MountEntry> find_mount(const std::vector<MountEntry>& mounts, const std::string& path) {
  // Try the exact path first. That needs no lookup, so it cannot hang on a dead mount of another
  // file system further up the path.
  const MountEntry* mount = topmost_at(mounts, path);
  if (mount == nullptr) {
    std::error_code ignored;
    mount = topmost_at(mounts, resolve_outside(mounts, fs::absolute(path, ignored)));
  }
  if (mount == nullptr) {
    return Error{ErrorCode::invalid_argument, ENOENT,
                 fmt::format("'{}' is not an rpcrdma mount point; `rpcrdmactl status` lists them",
                             printable(path))};
  }
  return *mount;
}

}  // namespace rpcrdma::control
