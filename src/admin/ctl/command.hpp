#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/printable.hpp"

namespace rpcrdma::ctl {

enum class ExitCode : std::uint8_t { ok = 0, failure = 1, usage = 2 };

/// The interface through which a command declares its arguments. It keeps CLI11, which is slow to
/// compile, in command_line.cpp. `names` is a list such as "-c,--count". Each target must live as
/// long as its command.
class CommandSyntax {
 public:
  using Value = std::optional<std::string>;

  virtual ~CommandSyntax() = default;

  virtual void argument(const char* name, Value& target, const char* help) = 0;
  virtual void required_argument(const char* name, std::string& target, const char* help) = 0;
  virtual void flag(const char* names, bool& target, const char* help) = 0;
  virtual void option(const char* names, const char* value, Value& target, const char* help) = 0;
  /// An option that takes one value for each word of `values`.
  virtual void option(const char* names, const char* values, std::vector<std::string>& target,
                      const char* help) = 0;
  /// Indented lines for the end of the command's --help.
  virtual void examples(const char* lines) = 0;
};

class Command {
 public:
  virtual ~Command() = default;

  virtual void declare(CommandSyntax& syntax) = 0;
  /// Called once the command line is parsed into what declare() named.
  virtual ExitCode run() = 0;
};

struct NamedCommand {
  const char* name;
  const char* summary;
  std::unique_ptr<Command> command;
};

/// In the order of --help.
std::vector<NamedCommand> all_commands();

/// Says what went wrong, in one line on standard error.
inline ExitCode fail(std::string_view message, ExitCode exit = ExitCode::failure) {
  (void)std::fflush(stdout);
  (void)std::fprintf(stderr, "rpcrdmactl: %s\n", printable(message).c_str());
  return exit;
}

}  // namespace rpcrdma::ctl
