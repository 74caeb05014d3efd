#include "client/fuse/fuse_session.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <optional>

#include "client/fuse/device/attachment.hpp"
#include "client/fuse/fuse_request.hpp"
#include "client/fuse/kernel/fuse_kernel.hpp"
#include "client/fuse/kernel/mount_point.hpp"
#include "client/fuse/memory_reserve.hpp"
#include "client/fuse/ops/operations.hpp"
#include "client/fuse/request_reader.hpp"
#include "client/fuse/takeover.hpp"
#include "client/options/settings.hpp"
#include "support/processors.hpp"

namespace rpcrdma::mount {
namespace {

/// After this many requests the loop goes on to other work, such as the server's replies.
constexpr int kRequestsPerTurn = 16;

/// Bounds an attempt to read all queued requests. A busy queue is never empty, but each thread has
/// one request at a time, so the queue is seldom this long.
constexpr int kMaxQueuedRequests = 4096;

constexpr Duration kReserveRetry = std::chrono::seconds(1);
constexpr Duration kJobPoll = std::chrono::milliseconds(1);

/// How long unwritten data waits for a silent server after we were told to stop. After an unmount
/// it waits without end, even after a forced one: that also cuts off the users of every bind mount,
/// and the kernel does not say which was meant.
constexpr Duration kTimeoutWhenStopped = std::chrono::seconds(15);

/// What a successor needs of the session.
struct SavedSession {
  static void fields(auto& self, auto& wire) {
    wire(self.file_system, self.minor_version, self.alias_directory, self.is_stopped);
  }

  std::uint64_t file_system = 0;
  std::uint32_t minor_version = 0;
  std::string alias_directory;
  bool is_stopped = false;
};

Attachment attachment_of(const std::string& source, const std::string& mount_point,
                         const GenericFlags& flags, const client::FileSystem& files) {
  const bool root = ::geteuid() == 0;
  Attachment attachment{source, mount_point, kernel_flags(flags, root)};
  std::vector<std::string>& options = attachment.options;
  options.push_back(fmt::format("max_read={}", max_read(files.context.server.limits())));
  if (root || flags.allow_other) {
    options.emplace_back("allow_other");
  }
  if (files.context.settings.kernel_checks_access) {
    options.emplace_back("default_permissions");
  }
  // A kernel without SELinux refuses labels, so mount(8) drops them there too.
  if (::access("/sys/fs/selinux/enforce", F_OK) == 0) {
    options.insert(options.end(), flags.labels.begin(), flags.labels.end());
  }
  return attachment;
}

}  // namespace

std::size_t count_copy_threads(const Options& options) {
  return options.copy_threads.value_or(
      CopyThreads::count_for(usable_processor_count(allowed_processors())));
}

struct FuseSession::State {
  struct MountLocation {
    std::string mount_point;
    dev_t file_system = 0;
  };

  State(EventLoop& event_loop, client::FileSystem& files)
      : loop(event_loop),
        kernel(event_loop, device, [this] { receive(kMaxQueuedRequests); }),
        throttle(
            event_loop, [this] { on_throttle(); }, find_ending_processes),
        mount{event_loop, files, device, kernel, throttle},
        changed(event_loop),
        reserve_timer(event_loop) {}

  void configure(const Options& options) {
    mount.copy_threads.set_limit(count_copy_threads(options));
    mount.server_locks = options.locks;
    mount.wait_for_writes = options.wait_for_writes;
    mount.caches_attributes =
        options.cache.files.min > Duration::zero() && options.cache.files.max > Duration::zero();
  }

  void save() {
    mount.files.context.journal().save(
        saved, client::RecordKind::fuse_session,
        SavedSession{location ? location->file_system : 0, mount.minor_version.value_or(0),
                     std::string(kernel.alias_directory()), is_stopped});
  }

  Result<void> attach(const Attachment& attachment) {
    const std::string& mount_point = attachment.mount_point;
    Result<UniqueFd> attached = attach_mount(attachment);
    if (!attached) {
      return cannot_mount(mount_point, attached.error().number, attached.error().message);
    }
    device.adopt(std::move(*attached));
    location = MountLocation{mount_point, file_system_of(AT_FDCWD, mount_point.c_str())};
    return start_serving();
  }

  void use_kernel() {
    kernel.attach(location->mount_point, location->file_system, *mount.minor_version);
    mount.shrinker.start(location->mount_point, location->file_system);
  }

  Result<void> start_serving() {
    if (!kernel.start_threads(device.descriptor())) {
      return cannot_mount(location->mount_point, EAGAIN,
                          "no thread can be started; raise the task limit");
    }
    auto watched = loop.watch(device.descriptor(), {.readable = true},
                              [this](Readiness ready) { on_ready(ready); });
    if (!watched) {
      return watched.error();
    }
    watch = std::move(*watched);
    serving = true;
    return {};
  }

  void receive(int most = kRequestsPerTurn) {
    for (int turn = 0; turn < most && (throttle.is_open() || !serving); ++turn) {
      reader.prepare(short_of_memory);
      if (!short_of_memory && MemoryReserve::is_spent()) {
        set_short_of_memory(true);
      }
      const bool was_initialized = mount.minor_version.has_value();
      const RequestReader::Queue queue = reader.read();
      while (std::optional<Inbox::Item> item = reader.take()) {
        dispatch(mount, std::move(*item));
      }
      if (!was_initialized) {
        changed.notify_all();
      }
      if (queue == RequestReader::Queue::ended) {
        stop();
        return;
      }
      if (queue == RequestReader::Queue::drained) {
        throttle.note_drained();
        return;
      }
    }
  }

  void on_ready(Readiness ready) {
    if (ready.broken && !throttle.is_open()) {
      stop();
    } else {
      receive();
    }
  }

  void on_throttle() {
    if (serving) {
      watch.set_interest({.readable = throttle.is_open()});
    }
  }

  void set_short_of_memory(bool is_short) {
    if (std::exchange(short_of_memory, is_short) != is_short) {
      mount.files.write_behind.set_short_of_memory(is_short);
      throttle.set_limit(is_short ? client::kMaxTransferSize : WriteThrottle::kLimit);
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

  /// An unmount goes by path, but after a lazy unmount the path may lead to another mount.
  void detach(const Task& on_closing) {
    // If the kernel has already unmounted, do not touch the path. During an expiry, autofs blocks
    // the path's users until umount has ended, and umount waits for us.
    const bool is_mounted =
        !device.has_ended() &&
        file_system_of(AT_FDCWD, location->mount_point.c_str()) == location->file_system;
    kernel.stop_threads();
    on_closing();
    device.close();
    if (is_mounted) {
      detach_mount(location->mount_point);
    }
  }

  EventLoop& loop;
  MemoryReserve reserve;
  FuseDevice device;
  FuseKernel kernel;
  WriteThrottle throttle;
  MountState mount;
  RequestReader reader{device, mount.inbox, mount.copy_threads};
  EventLoop::Watch watch;
  client::Condition changed;
  std::optional<MountLocation> location;
  client::Record saved;
  bool is_stopped = false;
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
  state_->configure(options);
  const Result<void> attached =
      state_->attach(attachment_of(source, mount_point, options.flags, mount.files));
  if (!attached) {
    co_return attached;
  }
  while (state_->serving && !mount.minor_version) {
    co_await state_->changed.wait(nullptr);
  }
  if (!state_->serving) {
    co_return cannot_mount(mount_point, ECONNABORTED, "it was ended while it was being set up");
  }
  if (*mount.minor_version < kOldestFuseMinorVersion) {
    state_->stop();
    co_return cannot_mount(mount_point, EPROTO,
                           "this kernel's FUSE is too old; use Linux 4.20 or later");
  }
  state_->save();
  state_->use_kernel();
  // The first job of our threads keeps the mount busy, which would fail an immediate unmount.
  while (state_->serving && state_->kernel.busy()) {
    co_await state_->changed.wait(nullptr, kJobPoll);
  }
  co_return {};
}

Result<void> FuseSession::take_over(UniqueFd device, const std::string& mount_point,
                                    const Options& options, bool suspects_requests) {
  State& state = *state_;
  state.configure(options);
  state.saved = state.mount.files.context.journal().inherit_one(client::RecordKind::fuse_session);
  SavedSession saved;
  state.saved.read(saved);
  state.location = State::MountLocation{mount_point, saved.file_system};
  state.mount.minor_version = saved.minor_version;
  state.kernel.set_alias_directory(saved.alias_directory);
  if (device) {
    state.device.adopt(std::move(device));
  }
  if (!saved.is_stopped && !state.device.has_ended()) {
    if (Result<void> started = state.start_serving(); !started) {
      return started;
    }
    state.use_kernel();
  }
  restart_requests(state.mount, inherit_mount_state(state.mount), suspects_requests);
  if (saved.is_stopped) {
    stop();
  }
  return {};
}

int FuseSession::device() const { return state_->device.descriptor(); }
dev_t FuseSession::file_system() const { return state_->location->file_system; }

Async<void> FuseSession::serve(Task on_closing) {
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
    state_->detach(on_closing);
  }
}

bool FuseSession::has_ended() const {
  // The loop may not have seen the disconnection yet.
  return !state_->serving || state_->device.has_ended();
}

void FuseSession::stop() {
  state_->is_stopped = true;
  state_->save();
  state_->mount.files.shutdown.limit_wait(kTimeoutWhenStopped);
  state_->stop();
}

}  // namespace rpcrdma::mount
