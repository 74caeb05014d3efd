#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/rdma/registration/registration_mode.hpp"
#include "lib/transport/rdma/registration/self_test.hpp"
#include "lib/transport/settings.hpp"

namespace rpcrdma::transport {

/// Picks the registration mode for each new connection of a client. It tests a method before its
/// first use on a device, and learns from later failures.
class RegistrationChooser {
 public:
  using Choice = Result<RegistrationMode, Fault>;

  RegistrationChooser(Scheduler& scheduler, fabric::Fabric& fabric, const Settings& settings)
      : scheduler_(scheduler), fabric_(fabric), settings_(settings) {}

  /// Returns nothing while a self-test runs. `ask_again` then runs when the test ends, unless it
  /// has expired.
  std::optional<Choice> choose(const fabric::Endpoint& endpoint, std::weak_ptr<Task> ask_again);

  /// A server has nothing to choose. It tests each device once, beside its first connection there,
  /// so that a verb which fails is turned off before clients depend on it.
  void test_for_server(const fabric::Endpoint& endpoint, bool invalidates_remotely);

  void note_disabled(const std::string& device, std::string_view verb,
                     const std::string& cause) const;

  /// A connection on `device` closed because `method` did not work.
  void note_failure(const std::string& device, MemoryRegistration method, const Fault& fault);

 private:
  using DeviceMethod = std::pair<std::string, MemoryRegistration>;

  struct Record {
    bool tested = false;
    int failures = 0;
    TimePoint last_failure;
  };

  SelfTest::Plan plan_for(const fabric::Endpoint& endpoint, MemoryRegistration method,
                          bool invalidates_remotely) const;
  Choice best_candidate(const fabric::DeviceInfo& device);
  bool is_disabled(const DeviceMethod& device_method);
  void disable(const DeviceMethod& device_method, const Fault& fault);
  void on_tested(const DeviceMethod& device_method, const SelfTest::Report& report);
  void log(LogLevel level, const char* event, const DeviceMethod& device_method,
           std::string message, std::optional<int> error = std::nullopt) const;

  Scheduler& scheduler_;
  fabric::Fabric& fabric_;
  const Settings& settings_;
  std::map<DeviceMethod, Record> records_;

  std::unique_ptr<SelfTest> test_;
  std::vector<std::weak_ptr<Task>> waiting_;

  /// Why the method that the user named failed its test. Set only while the waiting connections are
  /// told.
  std::optional<Fault> refusal_;
};

}  // namespace rpcrdma::transport
