#pragma once

#include "standin/device/context.hpp"

namespace rpcrdma::standin {

struct EventChannel : rdma_event_channel {
  ChannelRecord& record;
};

/// librdmacm's part of an id. The kernel's part is its record, which needs the fabric's lock.
struct CmId : rdma_cm_id {
  static CmId& of(rdma_cm_id* id) { return *static_cast<CmId*>(id); }

  CmId(rdma_event_channel* its_channel, void* its_context, IdRecord& its_record);

  /// Copies the record's addresses and device to where the user reads them. Returns 0 or an errno
  /// value. The fabric must not be locked.
  int publish();
  /// For an id with its own queue pair: makes that ready to send. Returns 0 or an errno value.
  int start_qp(std::optional<std::pair<std::uint8_t, std::uint8_t>> ird_and_ord);
  void fail_qp();

  /// On iWARP the kernel lets no disconnect or destroy return before a connect has its outcome.
  bool awaits_connect() const;

  IdRecord& record;
  Unacknowledged unacknowledged;
  ibv_sa_path_rec path{};
  std::optional<std::uint8_t> ack_timeout;
  std::uint8_t traffic_class = 0;
};

}  // namespace rpcrdma::standin
