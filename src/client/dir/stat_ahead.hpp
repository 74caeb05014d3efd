#pragma once

#include <cstdint>
#include <string_view>

#include "client/core/context.hpp"
#include "client/dir/directory_reader.hpp"

namespace rpcrdma::client {

/// Lists a directory whose files a program is looking up one by one, as `git status` does. One call
/// then brings the handles and attributes of hundreds.
///
/// It begins once a directory's LOOKUPs have cost about as much as its listing would. A lookup then
/// fetches at most one page, so none waits for a whole directory. While the mount's earlier pages
/// have gone unused, many more LOOKUPs are needed.
class StatAhead {
 public:
  StatAhead(Context& context, DirectoryReader& reader) : context_(context), reader_(reader) {}

  /// Call it when a LOOKUP has found a file whose attributes were not cached.
  void note_lookup(Inode& directory) const;

  /// Call it when a cached dentry has saved a LOOKUP.
  void note_use(Inode& directory, DentryCache::Dentry& dentry);

  bool is_due(Inode& directory) const;

  /// Fetches the directory's next page. Gives the file that has the name if the page shows it, and
  /// otherwise null. It fails only if it is interrupted or times out.
  AsyncResult<InodePtr> fetch(const Caller& caller, Inode& directory, std::string_view name);

 private:
  void add_gain(std::int64_t lookups);

  Context& context_;
  DirectoryReader& reader_;
  std::int64_t gain_ = 0;  ///< The LOOKUPs that recent pages have saved, less what they cost.
};

}  // namespace rpcrdma::client
