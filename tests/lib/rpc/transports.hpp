#pragma once

// Where the public interface is tried. RPCRDMA_TEST_RDMA_ADDRESS adds a real device.

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "rpcrdma/url.hpp"

namespace rpcrdma::test {

/// Each with port 0, to listen on.
inline std::vector<Url> every_transport() {
  std::vector<Url> urls{{Transport::softrdma, "127.0.0.1", 0}, {Transport::tcp, "127.0.0.1", 0}};
  if (const char* address = std::getenv("RPCRDMA_TEST_RDMA_ADDRESS")) {
    urls.push_back({Transport::rdma, address, 0});
  }
  return urls;
}

inline std::string name_of_transport(const testing::TestParamInfo<Url>& test) {
  return std::string(to_string(test.param.transport));
}

}  // namespace rpcrdma::test
