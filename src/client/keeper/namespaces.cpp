#include "client/keeper/namespaces.hpp"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <nss.h>
#include <sched.h>

#include "support/errors.hpp"
#include "support/executor.hpp"

namespace rpcrdma::mount {
namespace {

Result<void> enter(const UniqueFd& mount_namespace) {
  if (mount_namespace && ::setns(mount_namespace.get(), CLONE_NEWNS) != 0) {
    return errno_error(errno, "cannot enter the mount namespace");
  }
  return {};
}

}  // namespace

Result<Namespaces> Namespaces::open(const std::string& target_path) {
  Namespaces both;
  if (target_path.empty()) {
    return both;
  }
  both.home.reset(::open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC));
  both.target.reset(both.home ? ::open(target_path.c_str(), O_RDONLY | O_CLOEXEC) : -1);
  if (!both.target) {
    const int number = errno;
    return errno_error(number, "cannot enter the mount namespace " + target_path);
  }
  return both;
}

Result<void> Namespaces::enter_home() const { return enter(home); }
Result<void> Namespaces::enter_target() const { return enter(target); }

Result<void> Namespaces::settle_in_target() const {
  if (target) {
    // These two are built into the C library, which then ignores nsswitch.conf.
    ::__nss_configure_lookup("hosts", "files dns");
    if (ibv_device** const devices = ::ibv_get_device_list(nullptr)) {
      ::ibv_free_device_list(devices);
    }
  }
  return enter_target();
}

/// A thread can change its mount namespace once it has a root and a working directory of its own.
Result<pid_t> Namespaces::start_at_home(Invocation invocation) const {
  if (!home) {
    return start_program(std::move(invocation));
  }
  Result<pid_t> child = 0;
  Result<BackgroundJob> job = BackgroundJob::start("spawn", [&] {
    const Result<void> entered = ::unshare(CLONE_FS) == 0
                                     ? enter_home()
                                     : errno_error(errno, "cannot leave the mount namespace");
    child = entered ? start_program(std::move(invocation)) : entered.error();
  });
  if (!job) {
    return job.error();
  }
  job->wait();
  return child;
}

}  // namespace rpcrdma::mount
