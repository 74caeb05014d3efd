#include "fuzz/rig/confinement.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "fuzz/rig/fuzz.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fuzz {
namespace {

constexpr int kSkipped = 77;

void or_skip(bool succeeded, const char* step) {
  if (!succeeded) {
    (void)std::fprintf(stderr, "fuzz targets run only confined, which needs root: cannot %s: %m\n",
                       step);
    ::_exit(kSkipped);
  }
}

void raise_loopback() {
  const UniqueFd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  std::memcpy(request.ifr_name, "lo", sizeof "lo");
  request.ifr_flags = IFF_UP;
  or_skip(::ioctl(socket.get(), SIOCSIFFLAGS, &request) == 0, "bring loopback up");
}

/// Only this namespace's view changes, not the file systems.
void forbid_writes_outside(const std::vector<std::string>& directories) {
  char current[PATH_MAX];
  or_skip(::getcwd(current, sizeof current) != nullptr, "name the current directory");
  mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY};
  or_skip(::mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &read_only, sizeof read_only) == 0,
          "make the mounts read-only");
  for (const std::string& directory : directories) {
    mount_attr writable{.attr_clr = MOUNT_ATTR_RDONLY};
    or_skip(::mount(directory.c_str(), directory.c_str(), nullptr, MS_BIND, nullptr) == 0 &&
                ::mount_setattr(AT_FDCWD, directory.c_str(), 0, &writable, sizeof writable) == 0,
            "keep a directory writable");
  }
  // Or relative paths would start beneath the new mounts.
  or_skip(::chdir(current) == 0, "return to the current directory");
}

/// This also hides the sockets of the machine's services, which no network namespace does.
void replace_run() {
  or_skip(::mount("tmpfs", "/run", "tmpfs", MS_NODEV, "size=256m,nr_inodes=64k,mode=755") == 0 &&
              ::mkdir(kScratchDirectory, 0755) == 0 &&
              ::setenv("TMPDIR", kScratchDirectory, 1) == 0,
          "mount a tmpfs");
}

void forbid_name_lookups() {
  constexpr const char* kOurs = "/run/nsswitch.conf";
  const UniqueFd file(::open(kOurs, O_WRONLY | O_CREAT | O_CLOEXEC, 0444));
  or_skip(
      ::dprintf(file.get(), "hosts: files\npasswd: files\ngroup: files\nnetgroup: files\n") > 0 &&
          ::mount(kOurs, "/etc/nsswitch.conf", nullptr, MS_BIND, nullptr) == 0,
      "replace nsswitch.conf");
}

/// With these rights, asking for an unknown interface, as in `fe80::1%NAME`, makes the kernel look
/// for a module of that name.
void forbid_loading_modules() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3]{};
  or_skip(::syscall(SYS_capget, &header, rights) == 0, "read the capabilities");
  const unsigned kept = ~(1U << CAP_NET_ADMIN | 1U << CAP_SYS_MODULE);
  rights[0].effective &= kept;
  rights[0].permitted &= kept;
  or_skip(::syscall(SYS_capset, &header, rights) == 0, "drop capabilities");
}

}  // namespace

void confine(const std::vector<std::string>& writable_directories) {
  or_skip(::unshare(CLONE_NEWNET | CLONE_NEWNS) == 0 &&
              ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0,
          "make namespaces");
  raise_loopback();
  forbid_writes_outside(writable_directories);
  replace_run();
  forbid_name_lookups();
  forbid_loading_modules();
}

}  // namespace rpcrdma::fuzz
