// pin_memory MEBIBYTES: registers that much with the first RDMA device. It shows what the kernel
// allows a process, apart from any reckoning of ours.

#include <infiniband/verbs.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

int main(int argc, char** argv) {
  ibv_device** devices = ::ibv_get_device_list(nullptr);
  ibv_context* device =
      devices != nullptr && devices[0] != nullptr ? ::ibv_open_device(devices[0]) : nullptr;
  ibv_pd* domain = device != nullptr ? ::ibv_alloc_pd(device) : nullptr;
  if (argc != 2 || domain == nullptr) {
    (void)std::fputs("usage: pin_memory MEBIBYTES, on a machine with an RDMA device\n", stderr);
    return EXIT_FAILURE;
  }
  std::vector<char> memory(std::strtoul(argv[1], nullptr, 10) << 20);
  constexpr unsigned kAccess = IBV_ACCESS_LOCAL_WRITE;
  if (::ibv_reg_mr(domain, memory.data(), memory.size(), kAccess) == nullptr) {
    std::perror("ibv_reg_mr");
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
