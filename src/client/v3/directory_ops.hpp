#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <string_view>

#include "client/core/random.hpp"
#include "client/protocol/directory_ops.hpp"
#include "client/protocol/metadata_ops.hpp"
#include "client/rpc/transfer_size.hpp"
#include "client/v3/call_runner.hpp"

namespace rpcrdma::client::v3 {

/// A LookupResult, less whatever the server chose to leave out.
struct PartialLookup {
  FileHandle handle;
  MaybeAttributes attributes;
  MaybeAttributes directory;
};

/// The NFSv3 procedures that find, list and change names.
class V3DirectoryOps final : public DirectoryOps {
 public:
  V3DirectoryOps(CallRunner& calls, MetadataOps& metadata_ops, TransferSize& read_size,
                 std::size_t full_read_size)
      : calls_(calls),
        metadata_ops_(metadata_ops),
        read_size_(read_size),
        full_read_size_(full_read_size) {}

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
  AsyncResult<LookupResult> complete_lookup(const Caller& caller, const PartialLookup& partial);
  AsyncResult<PartialLookup> send_lookup(const Caller& caller, const FileHandle& directory,
                                         std::string_view name);
  std::uint32_t page_size() const;
  AsyncResult<DirectoryPage> send_list(const Caller& caller, const FileHandle& directory,
                                       std::uint64_t cookie, std::uint64_t cookie_verifier,
                                       ListDetail detail);
  AsyncResult<DirectoryPage> send_readdirplus(const Caller& caller, const FileHandle& directory,
                                              std::uint64_t cookie, std::uint64_t cookie_verifier);
  AsyncResult<DirectoryPage> send_readdir(const Caller& caller, const FileHandle& directory,
                                          std::uint64_t cookie, std::uint64_t cookie_verifier);
  AsyncResult<PartialLookup> send_make(const Caller& caller, const FileHandle& directory,
                                       std::string_view name, const NewFile& file);

  CallRunner& calls_;
  MetadataOps& metadata_ops_;
  TransferSize& read_size_;
  std::size_t full_read_size_;
  bool has_readdirplus_ = true;
  std::mt19937_64 create_verifiers_ = seeded_at_random();
};

}  // namespace rpcrdma::client::v3
