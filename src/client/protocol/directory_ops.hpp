#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/core/types.hpp"

namespace rpcrdma::client {

struct LookupResult {
  FileHandle handle;
  Attributes attributes;
  MaybeAttributes directory;
  OpenState opened = 0;  ///< From make(), if it followed NewFile::open_for. It must be closed.
};

/// The two files that a call changed, in the order of its arguments.
struct BothChanged {
  MaybeAttributes first;
  MaybeAttributes second;
};

struct DirectoryEntry {
  std::string name;
  std::uint64_t file_id = 0;
  std::uint64_t cookie = 0;  ///< Where the listing goes on after this entry.
  FileHandle handle;         ///< Empty if the server did not say.
  MaybeAttributes attributes;
};

struct DirectoryPage {
  std::vector<DirectoryEntry> entries;
  std::uint64_t cookie_verifier = 0;  ///< To be passed back with any of the cookies.
  bool last = false;
  MaybeAttributes directory;
};

enum class ListDetail : std::uint8_t { names, attributes };

/// Finds, lists and changes the names in a directory.
class DirectoryOps {
 public:
  virtual ~DirectoryOps() = default;

  virtual AsyncResult<LookupResult> lookup(const Caller& caller, const FileHandle& directory,
                                           std::string_view name) = 0;
  virtual AsyncResult<DirectoryPage> list(const Caller& caller, const FileHandle& directory,
                                          std::uint64_t cookie, std::uint64_t cookie_verifier,
                                          ListDetail detail) = 0;

  /// Creates a file of any type. Fails with EEXIST if the name exists.
  virtual AsyncResult<LookupResult> make(const Caller& caller, const FileHandle& directory,
                                         std::string_view name, const NewFile& file) = 0;
  virtual AsyncResult<BothChanged> link(const Caller& caller, const FileHandle& file,
                                        const FileHandle& directory, std::string_view name) = 0;
  virtual AsyncResult<MaybeAttributes> remove(const Caller& caller, const FileHandle& directory,
                                              std::string_view name, bool is_directory) = 0;
  virtual AsyncResult<BothChanged> rename(const Caller& caller, const FileHandle& from_directory,
                                          std::string_view from_name,
                                          const FileHandle& to_directory,
                                          std::string_view to_name) = 0;
};

}  // namespace rpcrdma::client
