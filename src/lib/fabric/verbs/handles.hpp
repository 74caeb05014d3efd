#pragma once

// Move-only owners of libibverbs and librdmacm objects.

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

namespace rpcrdma::fabric::verbs {

/// A release can fail only once the device is gone, and the kernel has then freed the object.
/// libibverbs frees its own part too only if RDMAV_ALLOW_DISASSOC_DESTROY is set.
template <auto Release>
struct Releaser {
  template <typename Object>
  void operator()(Object* object) const {
    Release(object);
  }
};

using OwnedEventChannel = std::unique_ptr<rdma_event_channel, Releaser<rdma_destroy_event_channel>>;
using OwnedId = std::unique_ptr<rdma_cm_id, Releaser<rdma_destroy_id>>;
using OwnedDeviceList = std::unique_ptr<ibv_context*, Releaser<rdma_free_devices>>;
using OwnedPd = std::unique_ptr<ibv_pd, Releaser<ibv_dealloc_pd>>;
using OwnedMr = std::unique_ptr<ibv_mr, Releaser<ibv_dereg_mr>>;
using OwnedCompletionChannel =
    std::unique_ptr<ibv_comp_channel, Releaser<ibv_destroy_comp_channel>>;
using OwnedCompletionQueue = std::unique_ptr<ibv_cq, Releaser<ibv_destroy_cq>>;
using OwnedSharedQueue = std::unique_ptr<ibv_srq, Releaser<ibv_destroy_srq>>;
using OwnedQueuePair = std::unique_ptr<ibv_qp, Releaser<ibv_destroy_qp>>;

/// ibv_dealloc_mw has internal linkage, so a header's type cannot be named after it.
struct WindowReleaser {
  void operator()(ibv_mw* window) const { window->context->ops.dealloc_mw(window); }
};
using OwnedMw = std::unique_ptr<ibv_mw, WindowReleaser>;

inline bool make_nonblocking(int descriptor) {
  const int flags = ::fcntl(descriptor, F_GETFL);
  return flags >= 0 && ::fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) == 0;
}

}  // namespace rpcrdma::fabric::verbs
