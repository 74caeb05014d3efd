// The words that stand for enum values in options, logs and JSON. Users rely on every one.

#include <initializer_list>

#include "lib/base/fault.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/memory.hpp"
#include "rpcrdma/status.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma {
namespace {

template <typename Enum>
std::optional<Enum> find_named(std::string_view name, std::initializer_list<Enum> values) {
  for (const Enum value : values) {
    if (to_string(value) == name) {
      return value;
    }
  }
  return std::nullopt;
}

}  // namespace

// clang-format off
std::string_view to_string(Transport transport) noexcept {
  switch (transport) {
    case Transport::rdma: return "rdma";
    case Transport::softrdma: return "softrdma";
    case Transport::tcp: return "tcp";
  }
  return "unknown";
}

std::string_view to_string(MemoryRegistration method) noexcept {
  switch (method) {
    case MemoryRegistration::automatic: return "auto";
    case MemoryRegistration::windows: return "windows";
    case MemoryRegistration::pool: return "pool";
    case MemoryRegistration::per_call: return "register";
  }
  return "unknown";
}

std::string_view to_string(LogLevel level) noexcept {
  switch (level) {
    case LogLevel::debug: return "debug";
    case LogLevel::info: return "info";
    case LogLevel::warn: return "warn";
    case LogLevel::error: return "error";
  }
  return "unknown";
}

std::string_view to_string(ConnectionState state) noexcept {
  switch (state) {
    case ConnectionState::idle: return "idle";
    case ConnectionState::connecting: return "connecting";
    case ConnectionState::connected: return "connected";
  }
  return "unknown";
}

std::string_view to_string(PathUse use) noexcept {
  switch (use) {
    case PathUse::active: return "active";
    case PathUse::probation: return "probation";
    case PathUse::standby: return "standby";
  }
  return "unknown";
}

std::string_view to_string(Reason reason) noexcept {
  switch (reason) {
    case Reason::idle: return "idle";
    case Reason::shutdown: return "shutdown";
    case Reason::requested: return "requested";
    case Reason::peer_closed: return "peer_closed";
    case Reason::peer_reset: return "peer_reset";
    case Reason::timeout: return "timeout";
    case Reason::reply_timeout: return "reply_timeout";
    case Reason::stalled: return "stalled";
    case Reason::refused: return "refused";
    case Reason::rejected: return "rejected";
    case Reason::no_route: return "no_route";
    case Reason::name_lookup: return "name_lookup";
    case Reason::no_device: return "no_device";
    case Reason::no_address: return "no_address";
    case Reason::port_in_use: return "port_in_use";
    case Reason::device_error: return "device_error";
    case Reason::device_removed: return "device_removed";
    case Reason::address_changed: return "address_changed";
    case Reason::protocol_error: return "protocol_error";
    case Reason::registration: return "registration";
    case Reason::local_error: return "local_error";
  }
  return "unknown";
}
// clang-format on

std::optional<Transport> parse_transport(std::string_view name) noexcept {
  return find_named(name, {Transport::rdma, Transport::softrdma, Transport::tcp});
}

std::optional<MemoryRegistration> parse_memory_registration(std::string_view name) noexcept {
  using enum MemoryRegistration;
  return find_named(name, {automatic, windows, pool, per_call});
}

}  // namespace rpcrdma
