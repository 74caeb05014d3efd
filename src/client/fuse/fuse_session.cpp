#include "client/fuse/fuse_session.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <optional>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/kernel/fuse_kernel.hpp"
#include "client/fuse/kernel/mount_point.hpp"
#include "client/fuse/memory_reserve.hpp"
#include "client/fuse/ops/operations.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {
namespace {

/// After this many requests the loop goes on to other work, such as the server's replies.
constexpr int kRequestsPerTurn = 16;

/// Bounds an attempt to read all queued requests. A busy queue is never empty, but each thread has
/// one request at a time, so the queue is seldom this long.
constexpr int kMaxQueuedRequests = 4096;

constexpr Duration kReserveRetry = std::chrono::seconds(1);
constexpr Duration kJobPoll = std::chrono::milliseconds(1);

/// How long unwritten data waits for a silent server after we were told to stop, or after a forced
/// unmount. The kernel does not say whether an unmount was forced, but only a forced one cuts off a
/// process that is using the mount.
constexpr Duration kTimeoutWhenStopped = std::chrono::seconds(15);
constexpr Duration kTimeoutWhenForced = std::chrono::seconds(1);

/// libfuse has one log callback for the whole process, and passes it no user data.
std::string& last_libfuse_message() {
  static std::string text;
  return text;
}

[[gnu::format(printf, 2, 0)]] void keep_libfuse_message(fuse_log_level /*level*/,
                                                        const char* format, va_list arguments) {
  std::array<char, 512> text{};
  (void)std::vsnprintf(text.data(), text.size(), format, arguments);
  const std::string_view line = text.data();
  last_libfuse_message() = printable(line.substr(0, line.find('\n')));
}

/// libfuse splits its options at every comma that has no backslash.
std::string escaped_for_libfuse(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    escaped += character == ',' || character == '\\' ? "\\" : "";
    escaped += character;
  }
  return escaped;
}

std::string fuse_options(const std::string& source, const GenericFlags& flags,
                         const client::FileSystem& files) {
  std::string options =
      fmt::format("subtype=rpcrdma,max_read={},fsname={}", max_read(files.context.server.limits()),
                  escaped_for_libfuse(source));
  const bool root = ::geteuid() == 0;
  options += root || flags.allow_other ? ",allow_other" : "";
  options += files.context.settings.kernel_checks_access ? ",default_permissions" : "";
  options += root && flags.suid ? ",suid" : ",nosuid";
  options += root && flags.devices ? ",dev" : ",nodev";
  options += flags.read_only ? ",ro" : "";
  options += flags.exec ? "" : ",noexec";
  options += flags.synchronous ? ",sync" : "";
  options += flags.access_times ? "" : ",noatime";
  // A kernel without SELinux refuses labels, so mount(8) drops them there too.
  if (::access("/sys/fs/selinux/enforce", F_OK) == 0) {
    for (const std::string& label : flags.labels) {
      options += ',' + escaped_for_libfuse(label);
    }
  }
  return options;
}

}  // namespace

struct FuseSession::State {
  struct MountLocation {
    std::string mount_point;
    std::string device;
  };

  State(EventLoop& event_loop, client::FileSystem& files)
      : loop(event_loop),
        kernel(event_loop, [this] { receive(kMaxQueuedRequests); }),
        throttle(
            event_loop, [this] { on_throttle(); }, find_ending_processes),
        mount{event_loop, files, kernel, throttle},
        changed(event_loop),
        reserve_timer(event_loop) {}

  ~State() {
    if (mount.session != nullptr) {
      fuse_session_destroy(mount.session);
    }
  }

  Result<void> attach(const std::string& mount_point, std::string options) {
    if (const UniqueFd device(::open("/dev/fuse", O_RDWR | O_CLOEXEC)); !device) {
      const int number = errno;
      return cannot_mount(
          mount_point, number,
          fmt::format(
              "/dev/fuse: {}; load the fuse module, and give this user or container that device",
              describe_errno(number)));
    }
    std::string program = "mount.rpcrdma";
    std::string flag = "-o";
    std::array arguments{program.data(), flag.data(), options.data()};
    fuse_args parsed{static_cast<int>(arguments.size()), arguments.data(), 0};
    const fuse_lowlevel_ops operations = all_operations();
    fuse_set_log_func(keep_libfuse_message);
    mount.session = fuse_session_new(&parsed, &operations, sizeof operations, &mount);
    fuse_opt_free_args(&parsed);
    if (mount.session == nullptr || fuse_session_mount(mount.session, mount_point.c_str()) != 0) {
      return cannot_mount(mount_point, EPERM,
                          last_libfuse_message().empty()
                              ? "fusermount3 refused; mount as root, or on a directory of your own"
                              : last_libfuse_message());
    }
    location = MountLocation{mount_point, device_at(mount_point)};

    const int descriptor = fuse_session_fd(mount.session);
    const fuse_custom_io io = device_io();
    if (const int status = fuse_session_custom_io(mount.session, &io, descriptor); status != 0) {
      return cannot_mount(mount_point, -status, describe_errno(-status));
    }
    ::fcntl(descriptor, F_SETFL, ::fcntl(descriptor, F_GETFL) | O_NONBLOCK);
    auto watched =
        loop.watch(descriptor, {.readable = true}, [this](Readiness ready) { on_ready(ready); });
    if (!watched) {
      return watched.error();
    }
    watch = std::move(*watched);
    serving = true;
    return {};
  }

  void receive(int most = kRequestsPerTurn) {
    for (int turn = 0; turn < most && (throttle.is_open() || !serving); ++turn) {
      if (mount.received.empty()) {
        mount.received = mount.files.write_behind.allocate(kMaxRequestSize);
      }
      if (!short_of_memory && MemoryReserve::is_spent()) {
        set_short_of_memory(true);
      }
      fuse_buf buffer{.mem = mount.received.data()};
      const int size = fuse_session_receive_buf(mount.session, &buffer);
      if (size == -EAGAIN || size == -EINTR) {
        throttle.note_drained();
        return;
      }
      if (size <= 0) {
        disconnected();
        return;
      }
      const bool was_initialized = mount.initialized;
      dispatch(mount, static_cast<std::size_t>(size));
      if (!was_initialized) {
        changed.notify_all();
      }
    }
  }

  void on_ready(Readiness ready) {
    if (ready.broken && !throttle.is_open()) {
      disconnected();
    } else {
      receive();
    }
  }

  void on_throttle() {
    if (serving) {
      watch.set_interest({.readable = throttle.is_open()});
    }
  }

  void disconnected() {
    if (mount.watchdog.sees_a_user()) {
      mount.files.shutdown.limit_wait(kTimeoutWhenForced);
    }
    stop();
  }

  void set_short_of_memory(bool is_short) {
    if (std::exchange(short_of_memory, is_short) != is_short) {
      mount.files.write_behind.set_short_of_memory(is_short);
      throttle.set_limit(is_short ? kMaxRequestSize : WriteThrottle::kLimit);
    }
    if (is_short) {
      reserve_timer.start(kReserveRetry, [this] { set_short_of_memory(!MemoryReserve::renew()); });
    }
  }

  void stop() {
    serving = false;
    watch = {};
    changed.notify_all();
  }

  bool is_disconnected() const {
    pollfd device{.fd = fuse_session_fd(mount.session)};
    return ::poll(&device, 1, 0) == 1 && (device.revents & POLLERR) != 0;
  }

  /// libfuse unmounts by path, but after a lazy unmount the path may lead to another mount.
  void detach() {
    // If the kernel has already unmounted, do not touch the path. During an expiry, autofs blocks
    // the path's users until umount has ended, and umount waits for us.
    if (!is_disconnected() && device_at(location->mount_point) != location->device) {
      // Replacing the descriptor ends our connection. libfuse then takes the file system for
      // unmounted, and leaves the path alone.
      const UniqueFd unconnected(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
      if (::dup3(unconnected.get(), fuse_session_fd(mount.session), O_CLOEXEC) < 0) {
        return;
      }
    }
    fuse_session_unmount(mount.session);
  }

  EventLoop& loop;
  MemoryReserve reserve;
  FuseKernel kernel;
  WriteThrottle throttle;
  MountState mount;
  EventLoop::Watch watch;
  client::Condition changed;
  std::optional<MountLocation> location;
  bool serving = false;
  bool short_of_memory = false;
  Timer reserve_timer;
};

FuseSession::FuseSession(EventLoop& loop, client::FileSystem& files)
    : state_(std::make_unique<State>(loop, files)) {
  state_->mount.fuse_inodes.add_lookup(files.inodes.root());
  files.context.pages = &state_->mount.cache;
}

FuseSession::~FuseSession() = default;

Async<Result<void>> FuseSession::mount(const std::string& source, const std::string& mount_point,
                                       const Options& options) {
  MountState& mount = state_->mount;
  const GenericFlags& flags = options.flags;
  mount.server_locks = options.locks;
  mount.wait_for_writes = options.wait_for_writes;
  mount.caches_attributes =
      options.cache.files.min > Duration::zero() && options.cache.files.max > Duration::zero();
  if (!state_->kernel.start_threads()) {
    co_return cannot_mount(mount_point, EAGAIN, "no thread can be started; raise the task limit");
  }
  const Result<void> attached =
      state_->attach(mount_point, fuse_options(source, flags, mount.files));
  if (!attached) {
    co_return attached;
  }
  while (state_->serving && !mount.initialized) {
    co_await state_->changed.wait(nullptr);
  }
  if (!state_->serving || fuse_session_exited(mount.session) != 0) {
    state_->stop();
    co_return cannot_mount(mount_point, ECONNABORTED, "it was ended while it was being set up");
  }
  state_->kernel.attach(fuse_session_fd(mount.session), mount_point, mount.minor_version);
  mount.shrinker.start(fuse_session_fd(mount.session), mount_point);
  // The first job of our threads keeps the mount busy, which would fail an immediate unmount.
  while (state_->serving && state_->kernel.busy()) {
    co_await state_->changed.wait(nullptr, kJobPoll);
  }
  co_return {};
}

Async<void> FuseSession::serve() {
  MountState& mount = state_->mount;
  while (state_->serving) {
    co_await state_->changed.wait(nullptr);
  }
  // A job that is under way may wait for requests that we have not read yet.
  state_->kernel.detach();
  while (state_->kernel.busy()) {
    state_->receive();
    mount.interrupt_all();
    co_await state_->changed.wait(nullptr, kJobPoll);
  }
  co_await mount.finish();
  if (state_->location) {
    state_->detach();
  }
}

bool FuseSession::has_ended() const {
  // The loop may not have seen the disconnection yet.
  return !state_->serving || state_->is_disconnected();
}

void FuseSession::stop() {
  state_->mount.files.shutdown.limit_wait(kTimeoutWhenStopped);
  state_->stop();
}

}  // namespace rpcrdma::mount
