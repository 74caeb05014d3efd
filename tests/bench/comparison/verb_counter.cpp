// Preloaded into a program, it counts what each call costs on the verbs path. Every call is one
// received message at each end, so it counts from a connection's 128th to its 640th, and prints the
// averages. The program must use one connection at a time, from one thread.

#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include <cstddef>
#include <cstdio>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* __memmove_chk(void* to, const void* from, std::size_t size, std::size_t room);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

/// For callgrind's --dump-before.
extern "C" [[gnu::noinline]] void verb_counter_mark() { asm volatile(""); }

namespace {

constexpr int kWarmUp = 128;
constexpr int kCounted = 512;

struct Counts {
  double requests, doorbells, receives, completions, notices, allocations, bytes_copied;
};

Counts counts;
int received;
ibv_context_ops provider;

void note_receive() {
  ++received;
  if (received == kWarmUp) {
    verb_counter_mark();
    counts = {};
  } else if (received == kWarmUp + kCounted) {
    verb_counter_mark();
    (void)std::fprintf(stderr,
                       "counted requests %.1f, doorbells %.1f, receives %.1f, completions %.1f, "
                       "notices %.2f, allocations %.1f, bytes copied %.0f\n",
                       counts.requests / kCounted, counts.doorbells / kCounted,
                       counts.receives / kCounted, counts.completions / kCounted,
                       counts.notices / kCounted, counts.allocations / kCounted,
                       counts.bytes_copied / kCounted);
  }
}

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
  ++counts.doorbells;
  for (const ibv_send_wr* request = first; request != nullptr; request = request->next) {
    ++counts.requests;
  }
  return provider.post_send(pair, first, refused);
}

int post_recv(ibv_qp* pair, ibv_recv_wr* first, ibv_recv_wr** refused) {
  ++counts.receives;
  return provider.post_recv(pair, first, refused);
}

int poll_cq(ibv_cq* queue, int room, ibv_wc* completions) {
  const int count = provider.poll_cq(queue, room, completions);
  for (int index = 0; index < count; ++index) {
    ++counts.completions;
    if (completions[index].status == IBV_WC_SUCCESS && completions[index].opcode == IBV_WC_RECV) {
      note_receive();
    }
  }
  return count;
}

int req_notify_cq(ibv_cq* queue, int solicited_only) {
  ++counts.notices;
  return provider.req_notify_cq(queue, solicited_only);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

/// The verbs that matter are inline functions, which call through the device's table.
int rdma_create_qp(rdma_cm_id* id, ibv_pd* domain, ibv_qp_init_attr* wanted) {
  if (ibv_context_ops& table = id->verbs->ops; table.post_send != post_send) {
    provider = table;
    table.post_send = post_send;
    table.post_recv = post_recv;
    table.poll_cq = poll_cq;
    table.req_notify_cq = req_notify_cq;
  }
  received = 0;
  return reinterpret_cast<decltype(&rdma_create_qp)>(::dlsym(RTLD_NEXT, "rdma_create_qp"))(
      id, domain, wanted);
}

void* malloc(std::size_t size) noexcept {
  ++counts.allocations;
  return __libc_malloc(size);
}

void* memmove(void* to, const void* from, std::size_t size) noexcept {
  counts.bytes_copied += static_cast<double>(size);
  return __memmove_chk(to, from, size, size);
}

void* memcpy(void* to, const void* from, std::size_t size) noexcept {
  return memmove(to, from, size);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
