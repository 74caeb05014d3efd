#pragma once

#include <string_view>

#include "client/protocol/open_ops.hpp"
#include "client/v4/state/opens.hpp"
#include "client/v4/state/session.hpp"

namespace rpcrdma::client::v4 {

/// OPEN and CLOSE of regular files that exist.
class V4OpenOps final : public OpenOps {
 public:
  V4OpenOps(Session& session, Opens& opens) : session_(session), opens_(opens) {}

  AsyncResult<OpenState> open(const Caller& caller, const FileHandle& file, Rights rights) override;
  Async<void> close(const Caller& caller, const FileHandle& file) override;
  AsyncResult<Opened> open_checked(const Caller& caller, const FileHandle& file,
                                   Rights rights) override;
  AsyncResult<OpenedByName> open_by_name(const Caller& caller, const FileHandle& directory,
                                         std::string_view name, Rights rights) override;

 private:
  AsyncResult<OpenedByName> open_with_attributes(const Caller& caller, const FileHandle& place,
                                                 std::string_view name, Rights rights);

  Session& session_;
  Opens& opens_;
};

/// Takes the results of a file's first OPEN. After a refusal, it marks `open` as needing no undo.
FileResult<wire::Open::Results> take_open(FileResult<CompoundResult>& answer, HeldOpen& open);

}  // namespace rpcrdma::client::v4
