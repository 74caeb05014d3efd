#include "server/daemon/descriptor_store.hpp"

#include <systemd/sd-daemon.h>

#include <cstdint>
#include <cstdlib>

namespace rpcrdma::rpcrdmad {

SystemdDescriptorStore::SystemdDescriptorStore() {
  char** names = nullptr;
  const int count = ::sd_listen_fds_with_names(0, &names);
  for (int index = 0; index < count; ++index) {
    earlier_[names[index]].reset(SD_LISTEN_FDS_START + index);
    std::free(names[index]);
  }
  std::free(static_cast<void*>(names));
}

/// Waits until systemd has read our messages: it cannot attribute one whose sender has exited.
SystemdDescriptorStore::~SystemdDescriptorStore() {
  constexpr std::uint64_t kTimeoutUs = 5'000'000;
  if (has_stored_) {
    ::sd_notify_barrier(0, kTimeoutUs);
  }
}

std::map<std::string, UniqueFd> SystemdDescriptorStore::take_earlier(std::string_view prefix) {
  std::map<std::string, UniqueFd> taken;
  for (auto next = earlier_.lower_bound(std::string(prefix));
       next != earlier_.end() && next->first.starts_with(prefix);) {
    taken.insert(earlier_.extract(next++));
  }
  return taken;
}

void SystemdDescriptorStore::store(const std::string& name, int descriptor) {
  has_stored_ = true;
  ::sd_pid_notify_with_fds(0, 0, ("FDSTORE=1\nFDPOLL=0\nFDNAME=" + name).c_str(), &descriptor, 1);
}

void SystemdDescriptorStore::remove(const std::string& name) {
  ::sd_notify(0, ("FDSTOREREMOVE=1\nFDNAME=" + name).c_str());
}

}  // namespace rpcrdma::rpcrdmad
