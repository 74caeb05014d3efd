#include "transport/rdma/method_chooser.hpp"

#include <fmt/core.h>

#include <array>
#include <cerrno>

namespace rpcrdma::transport {
namespace {

using enum MemoryRegistration;

constexpr std::array kByPreference{windows, pool, per_call};

/// One failure may be an accident.
constexpr int kFailuresToSetAside = 2;

/// After this long without a failure, a method gets another chance.
constexpr Duration kMemory = std::chrono::minutes(10);

}  // namespace

Result<Exposure, Fault> MethodChooser::choose(const fabric::DeviceInfo& device) {
  const MemoryRegistration wanted = settings_.memory_registration;
  if (wanted == windows && !device.has_windows) {
    return Fault{Reason::registration, EOPNOTSUPP,
                 fmt::format("{} has no type 2 memory windows; use memreg=auto", device.name)};
  }
  if (wanted != automatic) {
    return Exposure{.method = wanted};
  }
  for (const MemoryRegistration method : {windows, pool}) {
    if ((method != windows || device.has_windows) && !is_set_aside(device.name, method)) {
      return Exposure{.method = method, .has_fallback = true};
    }
  }
  return Exposure{.method = kByPreference.back()};
}

bool MethodChooser::is_set_aside(const std::string& device, MemoryRegistration method) {
  std::erase_if(records_, [&](const auto& entry) {
    return scheduler_.now() - entry.second.last_failure >= kMemory;
  });
  const auto found = records_.find({device, method});
  return found != records_.end() && found->second.failures >= kFailuresToSetAside;
}

void MethodChooser::note_failure(const std::string& device, MemoryRegistration method,
                                 const Fault& fault) {
  Record& record = records_[{device, method}];
  record.last_failure = scheduler_.now();
  if (++record.failures == kFailuresToSetAside && settings_.logger) {
    settings_.logger->write({LogLevel::warn,
                             "memreg_fallback",
                             fmt::format("memreg {} does not work on {}: {}; using the next method",
                                         to_string(method), device, fault.detail),
                             {{"device", device},
                              {"memreg", std::string(to_string(method))},
                              {"errno", -fault.number}}});
  }
}

}  // namespace rpcrdma::transport
