#pragma once

#include <string_view>

#include "admin/ctl/command.hpp"
#include "admin/doctor/sync_client.hpp"

// What ping, doctor and bench share.
namespace rpcrdma::ctl {

/// Creates an event loop and runs `work`, whose waits SIGINT and SIGTERM interrupt.
ExitCode run_interruptible(const Function<ExitCode(diagnosis::LoopRunner&)>& work);

/// Parses an option in seconds, which must be above zero. An absent option gives `default_value`.
Result<Duration> seconds_option(std::string_view name, const CommandSyntax::Value& value,
                                Duration default_value);

/// The options --timeout and --memreg.
class ConnectionFlags {
 public:
  void declare(CommandSyntax& syntax);
  Result<diagnosis::SyncClientOptions> options() const;

 private:
  CommandSyntax::Value timeout_;
  CommandSyntax::Value memreg_;
};

}  // namespace rpcrdma::ctl
