#pragma once

#include <string_view>

#include "admin/ctl/command.hpp"
#include "admin/doctor/sync_client.hpp"

// What ping, doctor and bench share.
namespace rpcrdma::ctl {

/// Runs `work` with a driver that SIGINT and SIGTERM interrupt.
Exit drive(const Function<Exit(diagnosis::Driver&)>& work);

/// The value of an option in seconds, which must be above zero, or else `usual`.
Result<Duration> seconds_option(std::string_view name, const Syntax::Word& word, Duration usual);

/// The options --timeout and --memreg.
class SessionFlags {
 public:
  void declare(Syntax& syntax);
  Result<diagnosis::SessionOptions> options() const;

 private:
  Syntax::Word timeout_;
  Syntax::Word memreg_;
};

}  // namespace rpcrdma::ctl
