#pragma once

#include <string>

#include "client/core/context.hpp"
#include "client/protocol/metadata_ops.hpp"

namespace rpcrdma::client {

/// Detects that the server has withdrawn the whole export. ESTALE and EACCES usually concern one
/// file, so each only triggers a GETATTR of the root, which needs no right but access to the
/// export.
class ExportMonitor {
 public:
  static constexpr Duration kProbeInterval = std::chrono::seconds(1);

  ExportMonitor(Context& context, MetadataOps& metadata_ops, FileHandle root)
      : context_(context), metadata_ops_(metadata_ops), root_(std::move(root)) {}

  void note(FileError failure);

  /// Empty while the export is available. Otherwise the root is probed until the export is back.
  const std::string& problem() const noexcept { return problem_; }

  /// Ends the probing, which runs in Context::background.
  void stop() { stopping_.request(); }

 private:
  Async<void> watch();
  void set_problem(int error);

  Context& context_;
  MetadataOps& metadata_ops_;
  const FileHandle root_;
  Interruption stopping_;
  std::string problem_;
  bool is_watching_ = false;
  TimePoint next_probe_ = TimePoint::min();
};

}  // namespace rpcrdma::client
