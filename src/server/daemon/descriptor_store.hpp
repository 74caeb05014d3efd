#pragma once

#include <atomic>
#include <map>
#include <string>

#include "server/service/descriptor_store.hpp"

namespace rpcrdma::rpcrdmad {

/// systemd's descriptor store for this unit. Make only one.
class SystemdDescriptorStore final : public server::DescriptorStore {
 public:
  SystemdDescriptorStore();
  SystemdDescriptorStore(const SystemdDescriptorStore&) = delete;
  SystemdDescriptorStore& operator=(const SystemdDescriptorStore&) = delete;
  ~SystemdDescriptorStore() override;

  std::map<std::string, UniqueFd> take_earlier(std::string_view prefix) override;
  void store(const std::string& name, int descriptor) override;
  void remove(const std::string& name) override;

 private:
  std::map<std::string, UniqueFd> earlier_;
  std::atomic<bool> has_stored_ = false;
};

}  // namespace rpcrdma::rpcrdmad
