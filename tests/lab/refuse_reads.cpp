// With this in LD_PRELOAD, a program's RDMA device refuses to post any RDMA Read, with ENOMEM.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <utility>

namespace {

decltype(ibv_context_ops::post_send) real_post_send = nullptr;

int post_all_but_reads(ibv_qp* pair, ibv_send_wr* chain, ibv_send_wr** refused) {
  for (ibv_send_wr* request = chain; request != nullptr; request = request->next) {
    ibv_send_wr alone = *request;
    alone.next = nullptr;
    const int status =
        alone.opcode == IBV_WR_RDMA_READ ? ENOMEM : real_post_send(pair, &alone, refused);
    if (status != 0) {
      *refused = request;
      return status;
    }
  }
  return 0;
}

}  // namespace

// ibv_post_send is inline, and calls through the device's table.
extern "C" ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  if (context->ops.post_send != post_all_but_reads) {
    real_post_send = std::exchange(context->ops.post_send, post_all_but_reads);
  }
  auto* real = reinterpret_cast<decltype(ibv_create_comp_channel)*>(
      ::dlsym(RTLD_NEXT, "ibv_create_comp_channel"));
  return real(context);
}
