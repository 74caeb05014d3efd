#pragma once

// Turns what the RDMA libraries report into faults that name a cause.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstddef>
#include <optional>
#include <string_view>

#include "lib/base/fault.hpp"
#include "lib/fabric/fabric.hpp"

namespace rpcrdma::fabric::verbs {

/// The bytes that this process may lock.
std::size_t lockable_bytes();

/// Whether a verb that failed with this errno value will always fail, as it may not after ENOMEM.
bool is_lasting(int number);

/// librdmacm would not start.
Fault explain_no_rdma(int number);

/// `action`, such as "create a queue pair", failed on a device.
Fault explain_verb(int number, std::string_view action, std::string_view device);

Fault explain_registration(int number, std::size_t size, std::string_view device);

/// A step of connecting failed with an errno value.
Fault explain_connect(int number);

/// A connection manager's event that ends a connection or an attempt.
Fault explain_event(rdma_cm_event_type type, int status, std::string_view device);

/// A work completion with an error other than a flush. A Receive has no opcode.
Fault explain_completion(ibv_wc_status status, std::optional<Opcode> opcode,
                         std::string_view device);

/// An asynchronous event that has stopped a queue pair.
Fault explain_async(ibv_event_type type, std::string_view device);

/// For a loopback address the kernel picks any device, which mostly cannot then reach itself.
Fault loopback_fault();

/// The peer withdrew its half of a handshake. A client that overlaps its attempts does that often.
Fault attempt_given_up();

std::string text_of(const ibv_gid& gid);

Fault device_removed(std::string_view device);

}  // namespace rpcrdma::fabric::verbs
