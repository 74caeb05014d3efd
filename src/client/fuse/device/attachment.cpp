#include "client/fuse/device/attachment.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "client/fuse/device/descriptor_passing.hpp"
#include "client/fuse/device/programs.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

constexpr const char* kFusermount = "fusermount3";

/// fusermount3 splits its options at every comma that has no backslash.
std::string escaped_for_fusermount(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    escaped += character == ',' || character == '\\' ? "\\" : "";
    escaped += character;
  }
  return escaped;
}

Result<UniqueFd> attach_by_fusermount(const Attachment& attachment) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return errno_error(errno, "cannot make a socket for fusermount3");
  }
  const UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  const Result<bool> ran =
      run_program({.arguments = {kFusermount, "-o", fusermount_options(attachment), "--",
                                 attachment.mount_point},
                   .descriptors = {theirs.get()},
                   .variables = {fmt::format("_FUSE_COMMFD={}", theirs.get())}});
  if (!ran) {
    return ran.error();
  }
  std::array<std::byte, 1> unused{};
  UniqueFd device;
  (void)receive_with_descriptor(ours.get(), unused, device);
  if (!device) {
    return Error{ErrorCode::system, EPERM,
                 "fusermount3 refused; mount as root, or on a directory of your own"};
  }
  return device;
}

}  // namespace

std::string fusermount_options(const Attachment& attachment) {
  constexpr std::array<std::pair<unsigned long, const char*>, 6> kNames{{{MS_RDONLY, "ro,"},
                                                                         {MS_NOSUID, "nosuid,"},
                                                                         {MS_NODEV, "nodev,"},
                                                                         {MS_NOEXEC, "noexec,"},
                                                                         {MS_SYNCHRONOUS, "sync,"},
                                                                         {MS_NOATIME, "noatime,"}}};
  std::string text;
  for (const auto& [flag, name] : kNames) {
    text += (attachment.flags & flag) != 0 ? name : "";
  }
  for (const std::string& option : attachment.options) {
    text += option + ',';
  }
  return text + "subtype=rpcrdma,fsname=" + escaped_for_fusermount(attachment.source);
}

Result<UniqueFd> attach_mount(const Attachment& attachment) {
  UniqueFd device(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
  if (!device) {
    Error error = errno_error(errno, "/dev/fuse");
    error.message += "; load the fuse module, and give this user or container that device";
    return error;
  }
  std::string data = fmt::format("fd={},rootmode={:o},user_id={},group_id={}", device.get(),
                                 S_IFDIR, ::getuid(), ::getgid());
  for (const std::string& option : attachment.options) {
    data += ',' + option;
  }
  if (::mount(attachment.source.c_str(), attachment.mount_point.c_str(), "fuse.rpcrdma",
              attachment.flags, data.c_str()) == 0) {
    return device;
  }
  if (const int number = errno; number != EPERM) {
    return errno_error(number, "the kernel refused");
  }
  return attach_by_fusermount(attachment);
}

void detach_mount(const std::string& mount_point) {
  if (::umount2(mount_point.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) != 0 && errno == EPERM) {
    (void)run_program({{kFusermount, "-uqz", "--", mount_point}});
  }
}

}  // namespace rpcrdma::mount
