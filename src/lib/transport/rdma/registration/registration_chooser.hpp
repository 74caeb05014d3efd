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

/// Picks the way in which each new connection of a client exposes memory. It tests a method before
/// its first use on a device, and learns from later failures.
class MethodChooser {
 public:
  using Choice = Result<Exposure, Fault>;

  MethodChooser(Scheduler& scheduler, fabric::Fabric& fabric, const Settings& settings)
      : scheduler_(scheduler), fabric_(fabric), settings_(settings) {}

  /// Gives nothing while a self-test runs. `ask_again` then runs at its end, if it still lives.
  std::optional<Choice> choose(const fabric::Endpoint& endpoint, std::weak_ptr<Task> ask_again);

  /// A connection on `device` closed because `method` did not work.
  void note_failure(const std::string& device, MemoryRegistration method, const Fault& fault);

 private:
  using Subject = std::pair<std::string, MemoryRegistration>;

  struct Record {
    bool tested = false;
    int failures = 0;
    TimePoint last_failure;
  };

  Choice best_candidate(const fabric::DeviceInfo& device);
  bool is_set_aside(const Subject& subject);
  void set_aside(const Subject& subject, const Fault& fault);
  void on_tested(const Subject& subject, const SelfTest::Verdict& verdict);
  void log(LogLevel level, const char* event, const Subject& subject, std::string message,
           std::optional<int> error = std::nullopt) const;

  Scheduler& scheduler_;
  fabric::Fabric& fabric_;
  const Settings& settings_;
  std::map<Subject, Record> records_;

  std::unique_ptr<SelfTest> test_;
  std::vector<std::weak_ptr<Task>> waiting_;

  /// Why the method that the user named failed its test, while those who waited are told.
  std::optional<Fault> refusal_;
};

}  // namespace rpcrdma::transport
