#include "lib/fabric/verbs/diagnosis.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <limits>

#include "lib/fabric/faults.hpp"
#include "support/errors.hpp"
#include "support/lock_limit.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

// Reasons in an InfiniBand or RoCE rejection.
constexpr int kRejectTimeout = 4;
constexpr int kRejectNoListener = 8;
constexpr int kRejectByConsumer = 28;

std::string locked_memory_advice() {
  return fmt::format(
      "the locked-memory limit is {} KiB; raise it with `ulimit -l`, or LimitMEMLOCK= in a unit",
      lockable_bytes() / 1024);
}

bool is_over_lock_limit(int number) {
  return (number == ENOMEM || number == EPERM) && lockable_bytes() != kUnlimited;
}

bool kernel_has_devices() {
  std::error_code error;
  return !std::filesystem::is_empty("/sys/class/infiniband", error) && !error;
}

Fault no_device(std::string detail) { return {Reason::no_device, ENODEV, std::move(detail)}; }

Fault explain_rejection(int status) {
  // An iWARP card reports the reset of its SYN, where nothing listens, as ECONNRESET.
  if (status == kRejectNoListener || status == -ECONNRESET) {
    return path_fault(ECONNREFUSED);
  }
  if (status == kRejectTimeout) {
    return path_fault(ETIMEDOUT);
  }
  // iWARP gives a negative errno value, and no reason.
  return {Reason::rejected, ECONNREFUSED,
          status < 0 || status == kRejectByConsumer
              ? "the peer rejected the connection"
              : fmt::format("the peer's RDMA stack rejected the connection (reason {})", status)};
}

const char* name_of(std::optional<Opcode> opcode) {
  constexpr std::array kNames = {"a Send",       "a Send With Invalidate", "an RDMA Write",
                                 "an RDMA Read", "a window bind",          "a local invalidate"};
  return opcode ? kNames.at(static_cast<std::size_t>(*opcode)) : "a receive";
}

}  // namespace

std::size_t lockable_bytes() { return lock_limit().value_or(kUnlimited); }

bool is_lasting(int number) { return number == EINVAL || number == EOPNOTSUPP || number == ENOSYS; }

Fault explain_no_rdma(int number) {
  if (number == EMFILE || number == ENFILE || number == ENOMEM) {
    return local_fault(number, "open the RDMA connection manager");
  }
  if (!kernel_has_devices()) {
    return no_device(
        "this machine has no RDMA device (`rdma link` lists none); load its driver, or use "
        "softrdma, which needs none");
  }
  if (::access("/dev/infiniband/rdma_cm", F_OK) != 0) {
    return no_device(
        "/dev/infiniband/rdma_cm is missing; run `modprobe rdma_ucm`, or give the container "
        "/dev/infiniband");
  }
  if (number == EACCES || number == EPERM) {
    return no_device(
        "this user may not use the files in /dev/infiniband; check their owner and mode");
  }
  return no_device(
      "libibverbs can use none of this machine's RDMA devices; install ibverbs-providers, and run "
      "`modprobe ib_uverbs`");
}

Fault explain_verb(int number, std::string_view action, std::string_view device) {
  Fault fault = local_fault(number, fmt::format("{} on {}", action, device));
  if (is_over_lock_limit(number)) {
    fault.detail += fmt::format(" ({})", locked_memory_advice());
  } else if (number != ENOMEM && number != EMFILE && number != ENFILE) {
    fault.reason = Reason::device_error;
  }
  return fault;
}

Fault explain_registration(int number, std::size_t size, std::string_view device) {
  const std::string failure =
      fmt::format("cannot register {} KiB with {}", (size + 1023) / 1024, device);
  if (is_over_lock_limit(number)) {
    return {Reason::local_error, ENOMEM, fmt::format("{}: {}", failure, locked_memory_advice())};
  }
  return {number == ENOMEM ? Reason::local_error : Reason::registration, number,
          fmt::format("{}: {}", failure, describe_errno(number))};
}

Fault explain_connect(int number) {
  if (number != ENODEV && number != ENOENT) {
    return path_fault(number);
  }
  return kernel_has_devices()
             ? no_device(
                   "the route leads through an interface with no RDMA device; compare `ip route "
                   "get` with `rdma link`")
             : explain_no_rdma(number);
}

Fault explain_event(rdma_cm_event_type type, int status, std::string_view device) {
  switch (type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
      return explain_connect(status < 0 ? -status : EHOSTUNREACH);
    case RDMA_CM_EVENT_REJECTED:
      return explain_rejection(status);
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return device_removed(device);
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return {Reason::address_changed, ENODEV,
              fmt::format("the local address moved away from {}", device)};
    default:
      return {Reason::device_error, ENOTCONN,
              fmt::format("the RDMA handshake failed on {}: {}", device,
                          status < 0 ? describe_errno(-status) : ::rdma_event_str(type))};
  }
}

Fault explain_completion(ibv_wc_status status, std::optional<Opcode> opcode,
                         std::string_view device) {
  std::string detail =
      fmt::format("{} failed on {}: {}", name_of(opcode), device, ::ibv_wc_status_str(status));
  if (opcode && is_mw_operation(*opcode)) {
    return {Reason::registration, EINVAL, std::move(detail)};
  }
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
      return {Reason::timeout, ETIMEDOUT, "no answer: " + detail};
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return {Reason::protocol_error, EREMOTEIO, std::move(detail)};
    case IBV_WC_LOC_LEN_ERR:
      return {opcode ? Reason::device_error : Reason::protocol_error, EMSGSIZE, std::move(detail)};
    default:
      return {Reason::device_error, EIO, std::move(detail)};
  }
}

Fault explain_async(ibv_event_type type, std::string_view device) {
  const bool by_peer = type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_REQ_ERR;
  return {by_peer ? Reason::protocol_error : Reason::device_error, by_peer ? EPROTO : EIO,
          fmt::format("{} reports: {}", device, ::ibv_event_type_str(type))};
}

Fault loopback_fault() {
  return no_device("no RDMA device serves loopback; use the address of an RDMA interface");
}

Fault attempt_given_up() {
  return {Reason::peer_closed, ECONNABORTED, "the peer gave up the attempt"};
}

std::string text_of(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

Fault device_removed(std::string_view device) {
  return {Reason::device_removed, ENODEV, fmt::format("{} was removed", device)};
}

}  // namespace rpcrdma::fabric::verbs
