#pragma once

#include <span>
#include <vector>

#include "client/protocol/delegation_ops.hpp"
#include "client/v4/ops/message_sizes.hpp"
#include "client/v4/state/lease.hpp"
#include "client/v4/state/opens.hpp"

namespace rpcrdma::client::v4 {

/// The caches' view of Delegations, and the COMPOUND that fetches small files with theirs.
class V4DelegationOps final : public DelegationOps {
 public:
  V4DelegationOps(Session& session, const Lease& lease, Opens& opens, Delegations& delegations,
                  MessageSizes& sizes)
      : session_(session), lease_(lease), opens_(opens), delegations_(delegations), sizes_(sizes) {}

  DelegationPtr find(const FileHandle& file) const override;
  bool are_wanted() const override { return delegations_.are_wanted(); }
  AsyncResult<std::vector<FetchedFile>> fetch(const Caller& caller, const FileHandle& directory,
                                              std::span<const FileToFetch> files,
                                              std::size_t& tried) override;
  void set_holder(DelegationHolder* holder) override { delegations_.set_holder(holder); }
  DelegationCounts counts() const override { return delegations_.counts(); }

 private:
  std::size_t count_that_fits(std::span<const FileToFetch> files) const;
  std::optional<OpenedByName> take_file(CompoundResult& answer, const OpenPtr& open);

  Session& session_;
  const Lease& lease_;
  Opens& opens_;
  Delegations& delegations_;
  MessageSizes& sizes_;
};

}  // namespace rpcrdma::client::v4
