#include "descriptor_store.hpp"

#include <fmt/core.h>
#include <systemd/sd-daemon.h>

#include <fcntl.h>
#include <cstdlib>

namespace rpcrdma::rpcrdmad {
namespace {

constexpr std::string_view kNamePrefix = "locks-";
constexpr std::uint64_t kPatienceForManagerUs = 5'000'000;

std::string descriptor_name(std::uint64_t serial, std::size_t index) {
  return fmt::format("{}{:016x}-{}", kNamePrefix, serial, index);
}

}  // namespace

void store_descriptors(std::uint64_t serial, const std::vector<UniqueFd>& descriptors) {
  for (std::size_t index = 0; index < descriptors.size(); ++index) {
    const std::string message = "FDSTORE=1\nFDPOLL=0\nFDNAME=" + descriptor_name(serial, index);
    if (const int number = descriptors[index].get(); number >= 0) {
      ::sd_pid_notify_with_fds(0, 0, message.c_str(), &number, 1);
    }
  }
  // systemd cannot tell whose a message is once its sender has gone.
  if (!descriptors.empty()) {
    ::sd_notify_barrier(0, kPatienceForManagerUs);
  }
}

StoredDescriptors::StoredDescriptors() {
  char** names = nullptr;
  const int count = ::sd_listen_fds_with_names(0, &names);
  for (int index = 0; index < count; ++index) {
    if (const std::string name = names[index]; name.starts_with(kNamePrefix)) {
      by_name_[name].reset(SD_LISTEN_FDS_START + index);
      ::sd_notify(0, ("FDSTOREREMOVE=1\nFDNAME=" + name).c_str());
    }
    std::free(names[index]);
  }
  std::free(static_cast<void*>(names));
}

StoredDescriptors::~StoredDescriptors() {
  for (const auto& [name, descriptor] : by_name_) {
    unlock_all(descriptor);
  }
}

std::vector<UniqueFd> StoredDescriptors::claim(std::uint64_t serial, std::size_t count) {
  std::vector<UniqueFd> claimed(count);
  for (std::size_t index = 0; index < count; ++index) {
    if (auto found = by_name_.extract(descriptor_name(serial, index))) {
      claimed[index] = std::move(found.mapped());
    }
  }
  return claimed;
}

void unlock_all(const UniqueFd& descriptor) {
  struct flock everything{};
  everything.l_type = F_UNLCK;
  if (descriptor) {
    ::fcntl(descriptor.get(), F_OFD_SETLK, &everything);
  }
}

}  // namespace rpcrdma::rpcrdmad
