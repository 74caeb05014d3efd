#include "lib/transport/rdma/registration/registration_chooser.hpp"

#include <fmt/core.h>

#include <cerrno>

namespace rpcrdma::transport {
namespace {

/// In use, one failure may be an accident.
constexpr int kFailuresToDisable = 2;

/// After this long without a failure, a method gets another chance.
constexpr Duration kRetryAfter = std::chrono::minutes(10);

}  // namespace

std::optional<RegistrationChooser::Choice> RegistrationChooser::choose(
    const fabric::Endpoint& endpoint, std::weak_ptr<Task> ask_again) {
  Choice candidate = refusal_ ? *refusal_ : best_candidate(endpoint.device());
  if (!candidate || !settings_.test_device) {
    return candidate;
  }
  // The last resort goes untested, since there is nothing to put in its place.
  const bool is_last_resort =
      settings_.memory_registration == MemoryRegistration::automatic && !candidate->has_fallback;
  DeviceMethod device_method{endpoint.device().name, candidate->method};
  if (is_last_resort || records_[device_method].tested) {
    return candidate;
  }
  waiting_.push_back(std::move(ask_again));
  if (!test_) {
    const bool invalidates = candidate->method == MemoryRegistration::windows &&
                             endpoint.device().has_send_with_invalidate;
    test_ = std::make_unique<SelfTest>(scheduler_, fabric_,
                                       plan_for(endpoint, candidate->method, invalidates),
                                       [this, device_method](const SelfTest::Report& report) {
                                         on_tested(device_method, report);
                                       });
  }
  return std::nullopt;
}

void RegistrationChooser::test_for_server(const fabric::Endpoint& endpoint,
                                          bool invalidates_remotely) {
  const fabric::DeviceInfo& device = endpoint.device();
  const MemoryRegistration method = device.has_memory_windows && !device.windows_are_unsafe
                                        ? MemoryRegistration::windows
                                        : MemoryRegistration::pool;
  if (!test_ && !std::exchange(records_[{device.name, method}].tested, true)) {
    test_ = std::make_unique<SelfTest>(scheduler_, fabric_,
                                       plan_for(endpoint, method, invalidates_remotely),
                                       [this](const SelfTest::Report&) { test_.reset(); });
  }
}

SelfTest::Plan RegistrationChooser::plan_for(const fabric::Endpoint& endpoint,
                                             MemoryRegistration method,
                                             bool invalidates_remotely) const {
  return {endpoint.local(), settings_.path, method, invalidates_remotely,
          [this, device = endpoint.device().name](std::string_view verb, const std::string& cause) {
            note_disabled(device, verb, cause);
          }};
}

void RegistrationChooser::note_disabled(const std::string& device, std::string_view verb,
                                        const std::string& cause) const {
  if (settings_.logger) {
    settings_.logger->write({LogLevel::warn,
                             "verb_disabled",
                             fmt::format("{}; {} is no longer used on {}", cause, verb, device),
                             {{"device", device}, {"verb", std::string(verb)}}});
  }
}

RegistrationChooser::Choice RegistrationChooser::best_candidate(const fabric::DeviceInfo& device) {
  using enum MemoryRegistration;
  const MemoryRegistration wanted = settings_.memory_registration;
  if (wanted == windows && !device.has_memory_windows) {
    return Fault{Reason::registration, EOPNOTSUPP,
                 fmt::format("{} has no type 2 memory windows; use memreg=auto", device.name)};
  }
  if (wanted != automatic) {
    return RegistrationMode{.method = wanted};
  }
  const bool has_safe_windows = device.has_memory_windows && !device.windows_are_unsafe;
  for (const MemoryRegistration method : {windows, pool}) {
    if ((method != windows || has_safe_windows) && !is_disabled({device.name, method})) {
      return RegistrationMode{.method = method, .has_fallback = true};
    }
  }
  return RegistrationMode{.method = per_call};
}

void RegistrationChooser::on_tested(const DeviceMethod& device_method,
                                    const SelfTest::Report& report) {
  test_.reset();
  const std::optional<Fault>& fault = report.fault;
  if (!fault) {
    // Even a test that could not run is not repeated: its deadline would delay every recovery.
    records_[device_method].tested = true;
    if (!report.proven) {
      log(LogLevel::info, "memreg_untested", device_method,
          fmt::format("memreg {} is used untested on {}, which could not move data to itself",
                      to_string(device_method.second), device_method.first));
    }
  } else if (settings_.memory_registration == MemoryRegistration::automatic) {
    disable(device_method, *fault);
  } else {
    refusal_ = {Reason::registration, fault->number,
                fmt::format("memreg={} fails its test on {} ({}); use memreg=auto",
                            to_string(device_method.second), device_method.first, fault->detail)};
  }
  for (const std::weak_ptr<Task>& waiter : std::exchange(waiting_, {})) {
    if (const std::shared_ptr<Task> ask_again = waiter.lock()) {
      (*ask_again)();
    }
  }
  refusal_.reset();
}

bool RegistrationChooser::is_disabled(const DeviceMethod& device_method) {
  Record& record = records_[device_method];
  if (record.failures > 0 && scheduler_.now() - record.last_failure >= kRetryAfter) {
    record.failures = 0;
  }
  return record.failures >= kFailuresToDisable;
}

void RegistrationChooser::note_failure(const std::string& device, MemoryRegistration method,
                                       const Fault& fault) {
  const DeviceMethod device_method{device, method};
  if (!is_disabled(device_method)) {
    Record& record = records_[device_method];
    record.last_failure = scheduler_.now();
    if (++record.failures == kFailuresToDisable) {
      disable(device_method, fault);
    }
  }
}

void RegistrationChooser::disable(const DeviceMethod& device_method, const Fault& fault) {
  records_[device_method] = {.failures = kFailuresToDisable, .last_failure = scheduler_.now()};
  log(LogLevel::warn, "memreg_fallback", device_method,
      fmt::format("memreg {} does not work on {}: {}; using the next method",
                  to_string(device_method.second), device_method.first, fault.detail),
      fault.number);
}

void RegistrationChooser::log(LogLevel level, const char* event, const DeviceMethod& device_method,
                              std::string message, std::optional<int> error) const {
  LogRecord record{
      level,
      event,
      std::move(message),
      {{"device", device_method.first}, {"memreg", std::string(to_string(device_method.second))}}};
  if (error) {
    record.fields.push_back({"errno", -*error});
  }
  if (settings_.logger) {
    settings_.logger->write(std::move(record));
  }
}

}  // namespace rpcrdma::transport
