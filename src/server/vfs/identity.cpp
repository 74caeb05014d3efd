#include "server/vfs/identity.hpp"

#include <linux/capability.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "support/executor.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::storage {
namespace {

using Capabilities = std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3>;

#ifdef SYS_setgroups32
constexpr long kSetGroups = SYS_setgroups32;
#else
constexpr long kSetGroups = SYS_setgroups;
#endif

bool set_capabilities(const Capabilities& capabilities) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  return ::syscall(SYS_capset, &header, capabilities.data()) == 0;
}

/// glibc's setgroups would change every thread.
bool set_groups(const Credentials& who) {
  return ::syscall(kSetGroups, who.groups.size(), who.groups.data()) == 0;
}

// These two system calls never report failure, so ask again.
bool set_gid(const Credentials& who) {
  ::setfsgid(who.gid);
  return static_cast<gid_t>(::setfsgid(kNoId)) == who.gid;
}

bool set_uid(const Credentials& who) {
  ::setfsuid(who.uid);
  return static_cast<uid_t>(::setfsuid(kNoId)) == who.uid;
}

bool set_ids(const Credentials& who) { return set_groups(who) && set_gid(who) && set_uid(who); }

struct Daemon {
  Credentials ids{.uid = ::geteuid(), .gid = ::getegid()};
  Capabilities capabilities{};
  Capabilities none_effective{};
  bool can_switch = false;

  Daemon() {
    ids.groups.resize(static_cast<std::size_t>(std::max(0, ::getgroups(0, nullptr))));
    invariant(::getgroups(static_cast<int>(ids.groups.size()), ids.groups.data()) >= 0,
              "a process can read its groups");
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    invariant(::syscall(SYS_capget, &header, capabilities.data()) == 0,
              "a process can read its capabilities");
    none_effective = capabilities;
    for (auto& word : none_effective) {
      word.effective = 0;
    }
    // Capabilities alone do not tell: a user namespace may map one id, or forbid setgroups.
    const std::uint32_t other = ids.uid == 1 ? 2 : 1;
    auto probe = BackgroundJob::start(
        "identity", [&] { can_switch = set_ids({other, other}) && set_ids(ids); });
    invariant(static_cast<bool>(probe), "a server that is starting can have a second thread");
    probe->wait();
  }

  bool has_capabilities() const {
    return std::ranges::any_of(capabilities, [](auto& word) { return word.effective != 0; });
  }
};

const Daemon& daemon_identity() {
  static const Daemon identity;
  return identity;
}

/// Which of a thread's ids are not the daemon's. Each costs a system call or two, both ways.
struct ChangedIds {
  bool groups = false;
  bool gid = false;
  bool uid = false;
  bool capabilities = false;
};

struct ThreadIdentity {
  Credentials last;          ///< Whom the thread last acted as.
  bool is_in_force = false;  ///< It has not resumed its own identity since.
  bool is_accepted = false;  ///< The kernel took all of those ids.
  bool may_keep = false;
  ChangedIds changed;
};

thread_local ThreadIdentity thread_identity;

bool take_on(const Credentials& who) {
  const Daemon& self = daemon_identity();
  ThreadIdentity& thread = thread_identity;
  if (thread.is_in_force && thread.is_accepted && thread.last == who) {
    return true;
  }
  resume_own_identity();
  const ChangedIds changed{.groups = self.can_switch && who.groups != self.ids.groups,
                           .gid = self.can_switch && who.gid != self.ids.gid,
                           .uid = self.can_switch && who.uid != self.ids.uid,
                           .capabilities = who.uid != 0 && self.has_capabilities()};
  thread.last = who;
  thread.changed = changed;
  thread.is_in_force = true;
  thread.is_accepted = (!changed.groups || set_groups(who)) && (!changed.gid || set_gid(who)) &&
                       (!changed.uid || set_uid(who)) &&
                       (!changed.capabilities || set_capabilities(self.none_effective));
  return thread.is_accepted;
}

}  // namespace

bool can_act_as_others() { return daemon_identity().can_switch; }

std::uint32_t acting_uid(const Credentials& who) {
  return can_act_as_others() ? who.uid : daemon_identity().ids.uid;
}

ActingAs::ActingAs(const Credentials& who, Afterwards afterwards)
    : afterwards_(afterwards), succeeded_(take_on(who)) {}

ActingAs::~ActingAs() {
  if (afterwards_ == Afterwards::resume || !succeeded_ || !thread_identity.may_keep) {
    resume_own_identity();
  }
}

void resume_own_identity() {
  if (!std::exchange(thread_identity.is_in_force, false)) {
    return;
  }
  const Daemon& self = daemon_identity();
  const ChangedIds& changed = thread_identity.changed;
  // Going back from root to another user clears the capabilities that concern files.
  const bool may_lose_capabilities = changed.uid && self.ids.uid != 0;
  invariant((!changed.capabilities || set_capabilities(self.capabilities)) &&
                (!changed.groups || set_groups(self.ids)) && (!changed.gid || set_gid(self.ids)) &&
                (!changed.uid || set_uid(self.ids)) &&
                (!may_lose_capabilities || set_capabilities(self.capabilities)),
            "a thread can return to its own identity");
}

IdentityKeeper::IdentityKeeper() { thread_identity.may_keep = true; }

IdentityKeeper::~IdentityKeeper() {
  thread_identity.may_keep = false;
  resume_own_identity();
}

}  // namespace rpcrdma::storage
