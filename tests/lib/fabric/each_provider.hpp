#pragma once

#include <algorithm>

#include "rig.hpp"

// The parameter of cases that run on the soft fabric and on each RDMA device.
namespace rpcrdma::fabric {

struct Provider {
  bool verbs = false;
  Address address;
};

inline void PrintTo(const Provider& provider, std::ostream* out) {
  *out << provider.address.host();
}

inline std::string name_of(const testing::TestParamInfo<Provider>& info) {
  return (info.param.verbs ? "verbs" : "soft") + std::to_string(info.index);
}

/// Verbs are left out where one of the drivers `lacking` the feature is loaded.
inline auto providers(std::initializer_list<std::string> lacking = {}) {
  std::vector<Provider> all{{false, *Address::parse("127.0.0.1", 0)}};
  if (std::ranges::none_of(lacking, [](const std::string& driver) {
        return std::filesystem::exists("/sys/module/" + driver);
      })) {
    for (const Address& address : rdma_addresses()) {
      all.push_back({true, address});
    }
  }
  return testing::ValuesIn(all);
}

}  // namespace rpcrdma::fabric
