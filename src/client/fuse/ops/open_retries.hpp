#pragma once

#include <sys/types.h>

#include <list>
#include <memory>
#include <string>

#include "client/dir/name_resolver.hpp"
#include "client/fuse/kernel/kernel.hpp"
#include "client/io/file_opener.hpp"

namespace rpcrdma::mount {

/// Makes sure that the second try of an open succeeds.
///
/// FUSE opens a node, not a name. If the name has gone to another file, the OPEN gets ESTALE, and
/// the kernel looks the path up and tries once more. The name could change hands again between that
/// LOOKUP and its OPEN, so the LOOKUP itself opens the file, by name, and the OPEN collects it.
class OpenRetries {
 public:
  /// For a retry that never comes, since the last word from its thread.
  static constexpr Duration kLifetime = std::chrono::seconds(2);

  /// The same where the thread's system call is known. That tells its retry from a later lookup, so
  /// there is time for a thread that a busy machine does not run.
  static constexpr Duration kWatchedLifetime = std::chrono::minutes(2);

  /// What the second OPEN is to use. `file` is null if no LOOKUP has opened the node for it.
  struct Retry {
    client::OpenFilePtr file;
  };

  OpenRetries(Scheduler& scheduler, client::NameResolver& lookups, client::FileOpener& opener,
              Kernel& kernel)
      : scheduler_(scheduler),
        lookups_(lookups),
        opener_(opener),
        kernel_(kernel),
        timer_(scheduler) {}

  /// The thread's OPEN is about to get ESTALE.
  void expect(pid_t thread, const client::Caller& caller, const client::Inode& stale,
              client::Rights wanted);
  bool expects(pid_t thread) const;

  /// Stands in for FileSystem::lookup while a retry is expected.
  client::AsyncResult<client::InodePtr> lookup(pid_t thread, const client::Caller& caller,
                                               client::Inode& directory, std::string_view name);

  /// For each OPEN. None unless it is a second try.
  std::optional<Retry> take(pid_t thread, const client::Caller& caller, const client::Inode& inode,
                            client::Rights wanted);

  void clear();

 private:
  struct ExpectedRetry {
    pid_t thread = 0;
    Credentials user;
    client::Rights wanted = 0;
    client::NodeId nodeid = 0;  ///< The one that the second OPEN would be for.
    bool watched = false;
    TimePoint expires;
    bool busy = false;
    bool missing = false;  ///< The name was not found. The kernel may ask again, or make it.
    client::OpenFilePtr file;
    client::NodeId directory = 0;
    std::string name;
  };
  using List = std::list<std::shared_ptr<ExpectedRetry>>;

  List::iterator find(pid_t thread, const Credentials& user, const client::Inode* opened);
  void renew(ExpectedRetry& expected) const;
  bool has_left_open(const ExpectedRetry& expected) const;
  void erase(List::iterator expected);
  void expire();

  Scheduler& scheduler_;
  client::NameResolver& lookups_;
  client::FileOpener& opener_;
  Kernel& kernel_;
  List expected_;
  Timer timer_;
};

}  // namespace rpcrdma::mount
