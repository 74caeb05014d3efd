#pragma once

#include <string_view>

#include "client/protocol/open_ops.hpp"
#include "client/v4/ops/message_sizes.hpp"
#include "client/v4/state/opens.hpp"
#include "client/v4/state/session.hpp"

namespace rpcrdma::client::v4 {

/// OPEN and CLOSE of regular files that exist.
class V4OpenOps final : public OpenOps {
 public:
  V4OpenOps(Session& session, Opens& opens, Delegations& delegations, MessageSizes& sizes)
      : session_(session), opens_(opens), delegations_(delegations), sizes_(sizes) {}

  AsyncResult<OpenState> open(const Caller& caller, const FileHandle& file, Rights rights) override;
  Async<void> close(const Caller& caller, const FileHandle& file) override;
  AsyncResult<Opened> open_checked(const Caller& caller, const FileHandle& file,
                                   Rights rights) override;
  AsyncResult<Opened> open_and_read(const Caller& caller, const FileHandle& file, Rights rights,
                                    std::size_t size) override;
  AsyncResult<OpenedByName> open_by_name(const Caller& caller, const FileHandle& directory,
                                         std::string_view name, Rights rights) override;

 private:
  AsyncResult<OpenedByName> open_with_attributes(const Caller& caller, const FileHandle& place,
                                                 std::string_view name, Rights rights,
                                                 std::size_t read_size);

  Session& session_;
  Opens& opens_;
  Delegations& delegations_;
  MessageSizes& sizes_;
};

/// Takes the results of a READ from offset 0. None unless they are the whole of a file with these
/// attributes. The data is copied, since a reply's registered memory is scarce.
std::optional<Buffer> take_contents(CompoundResult& answer, const MaybeAttributes& attributes);

/// Takes the results of a file's first OPEN. After a refusal, it marks `open` as needing no undo.
FileResult<wire::Open::Results> take_open(FileResult<CompoundResult>& answer, HeldOpen& open);

}  // namespace rpcrdma::client::v4
