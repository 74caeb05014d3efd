#include "client/helper/mount_log.hpp"

#include "admin/log/log_output.hpp"

namespace rpcrdma::mount {

Result<std::shared_ptr<Logger>> open_mount_log(const CommandLine& command, bool is_live) {
  using control::LogFormat;
  const Options& options = command.options;
  if (options.log_file.empty()) {
    return control::open_log({.format = options.foreground ? LogFormat::text : LogFormat::journal,
                              .fields = {{"mountpoint", command.mount_point}}});
  }
  auto file = control::open_log({.format = LogFormat::json,
                                 .file = options.log_file,
                                 .fields = {{"mountpoint", command.mount_point}},
                                 .opens_later = is_live});
  if (!file || !options.foreground) {
    return file;
  }
  auto terminal = control::open_log({.format = LogFormat::text});
  return terminal ? control::tee(*file, *terminal) : terminal;
}

}  // namespace rpcrdma::mount
