#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "client/core/context.hpp"
#include "client/dir/stat_ahead.hpp"
#include "client/io/small_files.hpp"

namespace rpcrdma::client {

/// Decides which small files to fetch before they are opened: those that come next for a program
/// that reads a directory in order, and the one whose name is being looked up for an open.
///
/// A fetched file saves its calls only if it gets a delegation and is then opened. Each such file
/// earns credit and each fetch spends some, so the window grows while this pays, and closes when it
/// does not.
class FetchAhead {
 public:
  FetchAhead(Context& context, SmallFiles& small_files, StatAhead& stat_ahead)
      : context_(context), small_files_(small_files), stat_ahead_(stat_ahead) {}

  /// Call it before a file is opened to be read. The fetch that it may start can include that file.
  void note_open(const Caller& caller, Inode& file);

  /// Call it with what each lookup has found, which may be null.
  static void note_lookup(Inode& directory, const Inode* found);

  /// Whether fetch_named() would probably succeed, for a name that the cache cannot answer for.
  bool expects_small_file(Inode& directory, std::string_view name) const;

  /// Takes the place of a LOOKUP whose file is about to be opened and read. It gives null if a
  /// LOOKUP is needed after all, and fails only if it is interrupted or times out.
  AsyncResult<InodePtr> fetch_named(const Caller& caller, Inode& directory, std::string_view name);

 private:
  using Order = DentryCache::Order;
  using Position = DentryCache::Dentries::iterator;

  /// The credit that one file earns by being used.
  static constexpr std::int64_t kUnit = 64;

  bool may_fetch() const { return credit_ > 0 && small_files_.can_fetch(); }
  void add_credit(std::int64_t credit);
  Order follow(DentryCache& names, Position opened);
  std::vector<SmallFiles::Wanted> choose(DentryCache& names, Position from, Order order,
                                         std::size_t window) const;
  Async<void> fetch(Caller caller, InodePtr directory, std::vector<SmallFiles::Wanted> files);

  Context& context_;
  SmallFiles& small_files_;
  StatAhead& stat_ahead_;
  std::int64_t credit_ = 8 * kUnit;
  Order last_order_ = Order::none;  ///< Of the last open, which the next directory's may continue.
  NodeId last_directory_ = 0;       ///< Of the last fetch_named().
};

}  // namespace rpcrdma::client
