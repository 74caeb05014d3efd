#pragma once

// A reliable connection in plain verbs, with queue pairs that librdmacm does not own.

#include <rdma/rdma_cma.h>

#include <memory>
#include <span>
#include <system_error>
#include <vector>

#include "standin/fabric/ip.hpp"

namespace rpcrdma::standin {

inline void require(bool success, const char* action) {
  if (!success) {
    throw std::system_error(errno, std::generic_category(), action);
  }
}

template <typename Object, typename Result>
std::shared_ptr<Object> owned(Object* object, Result (*release)(Object*), const char* action) {
  require(object != nullptr, action);
  return {object, release};
}

struct RemoteBuffer {
  std::uint64_t address;
  std::uint32_t rkey;
};

/// One id, with an event channel of its own.
class RawId {
 public:
  explicit RawId(rdma_cm_id* request = nullptr)
      : channel_(owned(::rdma_create_event_channel(), ::rdma_destroy_event_channel, "channel")) {
    require((request != nullptr
                 ? ::rdma_migrate_id(request, channel_.get())
                 : ::rdma_create_id(channel_.get(), &request, nullptr, RDMA_PS_TCP)) == 0,
            "create an id");
    id_ = owned(request, ::rdma_destroy_id, "create an id");
  }

  rdma_cm_id* get() const { return id_.get(); }

  /// Waits for the next event, which must be of that type. Its private data goes to `offered`.
  rdma_cm_event await(rdma_cm_event_type type, RemoteBuffer* offered = nullptr) const {
    rdma_cm_event* event = nullptr;
    require(::rdma_get_cm_event(channel_.get(), &event) == 0, "wait for an event");
    const rdma_cm_event copy = *event;
    if (offered != nullptr && copy.param.conn.private_data_len >= sizeof *offered) {
      std::memcpy(offered, copy.param.conn.private_data, sizeof *offered);
    }
    ::rdma_ack_cm_event(event);
    if (copy.event != type) {
      throw std::runtime_error(std::string("unexpected ") + ::rdma_event_str(copy.event));
    }
    return copy;
  }

  void listen(const SocketAddress& local, int backlog = 0) const {
    sockaddr_storage storage{};
    local.store(storage);
    require(::rdma_bind_addr(get(), reinterpret_cast<sockaddr*>(&storage)) == 0 &&
                ::rdma_listen(get(), backlog) == 0,
            "listen");
  }

  void resolve(const SocketAddress& remote) const {
    sockaddr_storage storage{};
    remote.store(storage);
    require(::rdma_resolve_addr(get(), nullptr, reinterpret_cast<sockaddr*>(&storage), 2000) == 0,
            "resolve the address");
    await(RDMA_CM_EVENT_ADDR_RESOLVED);
    require(::rdma_resolve_route(get(), 2000) == 0, "resolve the route");
    await(RDMA_CM_EVENT_ROUTE_RESOLVED);
  }

 private:
  std::shared_ptr<rdma_event_channel> channel_;
  std::shared_ptr<rdma_cm_id> id_;
};

struct RawOptions {
  std::uint32_t depth = 64;
  int cq_entries = 128;
  std::size_t bytes = 4096;
  bool shared_receives = false;
  std::uint8_t rnr_retry_count = 0;  ///< For the peer's Sends.
  std::uint8_t ack_timeout = 14;
};

/// One end: a queue pair, its queues, and one region, which it offers to the peer.
struct RawEnd {
  RawEnd(RawId its_id, const RawOptions& its_options)
      : id(std::move(its_id)), options(its_options), memory(options.bytes) {
    ibv_context* device = id.get()->verbs;
    pd = owned(::ibv_alloc_pd(device), ::ibv_dealloc_pd, "allocate a domain");
    mr = owned(::ibv_reg_mr_iova2(pd.get(), memory.data(), memory.size(), entry(0, 0, 0).addr,
                                  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING),
               ::ibv_dereg_mr, "register memory");
    cq = owned(::ibv_create_cq(device, options.cq_entries, nullptr, nullptr, 0), ::ibv_destroy_cq,
               "create a completion queue");
    if (ibv_srq_init_attr wanted{.attr = {options.depth, 1}}; options.shared_receives) {
      srq = owned(::ibv_create_srq(pd.get(), &wanted), ::ibv_destroy_srq, "create an SRQ");
    }
    ibv_qp_init_attr wanted{.send_cq = cq.get(),
                            .recv_cq = cq.get(),
                            .srq = srq.get(),
                            .cap = {options.depth, options.depth, 1, 1, 64},
                            .qp_type = IBV_QPT_RC};
    qp = owned(::ibv_create_qp(pd.get(), &wanted), ::ibv_destroy_qp, "create a queue pair");
    require(::rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
                              &options.ack_timeout, 1) == 0,
            "set the ACK timeout");
    advance(IBV_QPS_INIT);
  }

  void advance(ibv_qp_state state) const {
    ibv_qp_attr attr{.qp_state = state};
    int mask = 0;
    require(::rdma_init_qp_attr(id.get(), &attr, &mask) == 0, "get a queue pair's attributes");
    attr.min_rnr_timer = 1;
    require(::ibv_modify_qp(qp.get(), &attr, mask) == 0, "modify a queue pair");
  }

  void start() const {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      advance(state);
    }
  }

  /// With rdma_connect or rdma_accept.
  void offer(int (*call)(rdma_cm_id*, rdma_conn_param*)) const {
    const RemoteBuffer ours{entry(0, 0).addr, mr->rkey};
    rdma_conn_param param{
        &ours,     sizeof ours, 4, 4, 0, 7, options.rnr_retry_count, std::uint8_t{srq != nullptr},
        qp->qp_num};
    require(call(id.get(), &param) == 0, "connect or accept");
  }

  void finish_connecting() {
    const bool iwarp = id.get()->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
    id.await(iwarp ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, &theirs);
    if (!iwarp) {
      start();
      require(::rdma_establish(id.get()) == 0, "establish");
    }
  }

  ibv_sge entry(std::size_t offset, std::uint32_t length, std::uint32_t lkey) const {
    return {reinterpret_cast<std::uintptr_t>(memory.data()) + offset, length, lkey};
  }
  ibv_sge entry(std::size_t offset, std::uint32_t length) const {
    return entry(offset, length, mr->lkey);
  }

  int receive(ibv_sge room, std::uint64_t wr_id = 0) const {
    ibv_recv_wr wr{wr_id, nullptr, &room, 1};
    ibv_recv_wr* bad = nullptr;
    return srq ? ::ibv_post_srq_recv(srq.get(), &wr, &bad) : ::ibv_post_recv(qp.get(), &wr, &bad);
  }

  int post(ibv_wr_opcode opcode, ibv_sge local, unsigned flags = IBV_SEND_SIGNALED) const {
    ibv_send_wr wr{.sg_list = &local, .num_sge = 1, .opcode = opcode, .send_flags = flags};
    wr.wr.rdma = {theirs.address, theirs.rkey};
    wr.invalidate_rkey = theirs.rkey;
    ibv_send_wr* bad = nullptr;
    return ::ibv_post_send(qp.get(), &wr, &bad);
  }

  ibv_wc await_completion() const {
    ibv_wc wc{};
    int count = 0;
    while (count == 0) {
      count = ::ibv_poll_cq(cq.get(), 1, &wc);
    }
    require(count == 1, "poll");
    return wc;
  }

  RawId id;
  RawOptions options;
  std::vector<std::uint8_t> memory;
  RemoteBuffer theirs{};
  std::shared_ptr<ibv_pd> pd;
  std::shared_ptr<ibv_mr> mr;
  std::shared_ptr<ibv_cq> cq;
  std::shared_ptr<ibv_srq> srq;
  std::shared_ptr<ibv_qp> qp;
};

inline RawEnd begin_connecting(const SocketAddress& remote, const RawOptions& options) {
  RawId id;
  id.resolve(remote);
  RawEnd end(std::move(id), options);
  end.offer(::rdma_connect);
  return end;
}

inline RawEnd take_request(const RawId& listener, const RawOptions& options) {
  RemoteBuffer theirs{};
  RawEnd end(RawId(listener.await(RDMA_CM_EVENT_CONNECT_REQUEST, &theirs).id), options);
  end.theirs = theirs;
  return end;
}

}  // namespace rpcrdma::standin
