#pragma once

#include <cstdint>
#include <random>
#include <string_view>

#include "client/core/random.hpp"
#include "client/protocol/directory_ops.hpp"
#include "client/protocol/metadata_ops.hpp"
#include "client/v4/ops/compound_runner.hpp"
#include "client/v4/ops/message_sizes.hpp"
#include "client/v4/state/opens.hpp"
#include "client/v4/state/session.hpp"

namespace rpcrdma::client::v4 {

/// The operations that find, list and change names, and the OPEN that creates a regular file.
class V4DirectoryOps final : public DirectoryOps {
 public:
  V4DirectoryOps(CompoundRunner& calls, Session& session, Opens& opens, MessageSizes& sizes,
                 MetadataOps& metadata_ops)
      : calls_(calls),
        session_(session),
        opens_(opens),
        sizes_(sizes),
        metadata_ops_(metadata_ops) {}

  AsyncResult<LookupResult> lookup(const Caller& caller, const FileHandle& directory,
                                   std::string_view name) override;
  AsyncResult<DirectoryPage> list(const Caller& caller, const FileHandle& directory,
                                  std::uint64_t cookie, std::uint64_t cookie_verifier,
                                  ListDetail detail) override;
  AsyncResult<LookupResult> make(const Caller& caller, const FileHandle& directory,
                                 std::string_view name, const NewFile& file) override;
  AsyncResult<BothChanged> link(const Caller& caller, const FileHandle& file,
                                const FileHandle& directory, std::string_view name) override;
  AsyncResult<MaybeAttributes> remove(const Caller& caller, const FileHandle& directory,
                                      std::string_view name, bool is_directory) override;
  AsyncResult<BothChanged> rename(const Caller& caller, const FileHandle& from_directory,
                                  std::string_view from_name, const FileHandle& to_directory,
                                  std::string_view to_name) override;

 private:
  AsyncResult<DirectoryPage> send_list(const Caller& caller, const FileHandle& directory,
                                       std::uint64_t cookie, std::uint64_t cookie_verifier,
                                       ListDetail detail);
  AsyncResult<LookupResult> create_file(const Caller& caller, const FileHandle& directory,
                                        std::string_view name, const NewFile& file);
  AsyncResult<LookupResult> take_made(const Caller& caller, const FileHandle& directory,
                                      std::string_view name, CompoundResult answer,
                                      wire::ChangeInfo change);

  CompoundRunner& calls_;
  Session& session_;
  Opens& opens_;
  MessageSizes& sizes_;
  MetadataOps& metadata_ops_;
  std::mt19937_64 create_verifiers_ = seeded_at_random();
};

}  // namespace rpcrdma::client::v4
