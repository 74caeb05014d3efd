#include "lib/transport/rdma/registration/registration_chooser.hpp"

#include <fmt/core.h>

#include <cerrno>

namespace rpcrdma::transport {
namespace {

/// In use, one failure may be an accident.
constexpr int kFailuresToSetAside = 2;

/// After this long without a failure, a method gets another chance.
constexpr Duration kMemory = std::chrono::minutes(10);

}  // namespace

std::optional<MethodChooser::Choice> MethodChooser::choose(const fabric::Endpoint& endpoint,
                                                           std::weak_ptr<Task> ask_again) {
  Choice candidate = refusal_ ? *refusal_ : best_candidate(endpoint.device());
  if (!candidate || !settings_.test_device) {
    return candidate;
  }
  // The last resort goes untested, since there is nothing to put in its place.
  const bool is_last_resort =
      settings_.memory_registration == MemoryRegistration::automatic && !candidate->has_fallback;
  Subject subject{endpoint.device().name, candidate->method};
  if (is_last_resort || records_[subject].tested) {
    return candidate;
  }
  waiting_.push_back(std::move(ask_again));
  if (!test_) {
    test_ = std::make_unique<SelfTest>(
        scheduler_, fabric_, endpoint.local(), candidate->method,
        [this, subject](const SelfTest::Verdict& verdict) { on_tested(subject, verdict); });
  }
  return std::nullopt;
}

MethodChooser::Choice MethodChooser::best_candidate(const fabric::DeviceInfo& device) {
  using enum MemoryRegistration;
  const MemoryRegistration wanted = settings_.memory_registration;
  if (wanted == windows && !device.has_windows) {
    return Fault{Reason::registration, EOPNOTSUPP,
                 fmt::format("{} has no type 2 memory windows; use memreg=auto", device.name)};
  }
  if (wanted != automatic) {
    return Exposure{.method = wanted};
  }
  const bool has_safe_windows = device.has_windows && !device.windows_are_unsafe;
  for (const MemoryRegistration method : {windows, pool}) {
    if ((method != windows || has_safe_windows) && !is_set_aside({device.name, method})) {
      return Exposure{.method = method, .has_fallback = true};
    }
  }
  return Exposure{.method = per_call};
}

void MethodChooser::on_tested(const Subject& subject, const SelfTest::Verdict& verdict) {
  test_.reset();
  const std::optional<Fault>& fault = verdict.fault;
  if (!fault) {
    // Even a test that could not run is not repeated: its deadline would delay every recovery.
    records_[subject].tested = true;
    if (!verdict.proven) {
      log(LogLevel::info, "memreg_untested", subject,
          fmt::format("memreg {} is used untested on {}, which could not move data to itself",
                      to_string(subject.second), subject.first));
    }
  } else if (settings_.memory_registration == MemoryRegistration::automatic) {
    set_aside(subject, *fault);
  } else {
    refusal_ = {Reason::registration, fault->number,
                fmt::format("memreg={} fails its test on {} ({}); use memreg=auto",
                            to_string(subject.second), subject.first, fault->detail)};
  }
  for (const std::weak_ptr<Task>& waiter : std::exchange(waiting_, {})) {
    if (const std::shared_ptr<Task> ask_again = waiter.lock()) {
      (*ask_again)();
    }
  }
  refusal_.reset();
}

bool MethodChooser::is_set_aside(const Subject& subject) {
  Record& record = records_[subject];
  if (record.failures > 0 && scheduler_.now() - record.last_failure >= kMemory) {
    record.failures = 0;
  }
  return record.failures >= kFailuresToSetAside;
}

void MethodChooser::note_failure(const std::string& device, MemoryRegistration method,
                                 const Fault& fault) {
  const Subject subject{device, method};
  if (!is_set_aside(subject)) {
    Record& record = records_[subject];
    record.last_failure = scheduler_.now();
    if (++record.failures == kFailuresToSetAside) {
      set_aside(subject, fault);
    }
  }
}

void MethodChooser::set_aside(const Subject& subject, const Fault& fault) {
  records_[subject] = {.failures = kFailuresToSetAside, .last_failure = scheduler_.now()};
  log(LogLevel::warn, "memreg_fallback", subject,
      fmt::format("memreg {} does not work on {}: {}; using the next method",
                  to_string(subject.second), subject.first, fault.detail),
      fault.number);
}

void MethodChooser::log(LogLevel level, const char* event, const Subject& subject,
                        std::string message, std::optional<int> error) const {
  LogRecord record{level,
                   event,
                   std::move(message),
                   {{"device", subject.first}, {"memreg", std::string(to_string(subject.second))}}};
  if (error) {
    record.fields.push_back({"errno", -*error});
  }
  if (settings_.logger) {
    settings_.logger->write(std::move(record));
  }
}

}  // namespace rpcrdma::transport
