#pragma once

#include <sys/types.h>

#include <list>
#include <memory>
#include <string>

#include <set>
#include "client/dir/name_resolver.hpp"
#include "client/fuse/kernel/kernel.hpp"
#include "client/io/file_opener.hpp"

namespace rpcrdma::mount {

/// Makes sure that the kernel's second try of an open succeeds.
///
/// FUSE opens an inode, not a name. If the name has gone to another file, the OPEN gets ESTALE, and
/// the kernel looks the path up and tries once more. The name could be replaced again between that
/// LOOKUP and its OPEN. So the LOOKUP itself opens the file, by name, and the OPEN takes that open
/// over.
class OpenRetries {
 public:
  /// How long a retry is expected after the thread's last request.
  static constexpr Duration kLifetime = std::chrono::seconds(2);

  /// The same when we can see the thread's system call. That tells a retry from a later lookup, so
  /// we can afford to wait for a thread that a busy machine does not run.
  static constexpr Duration kWatchedLifetime = std::chrono::minutes(2);

  /// What the second OPEN is to use. `file` is null if no LOOKUP has opened the inode for it.
  struct Retry {
    client::OpenFilePtr file;
    client::Record saved;  ///< Keep it until the reply, in case a successor has to give that.
  };

  OpenRetries(Scheduler& scheduler, client::Journal& journal, client::NameResolver& lookups,
              client::FileOpener& opener, Kernel& kernel)
      : scheduler_(scheduler),
        journal_(journal),
        lookups_(lookups),
        opener_(opener),
        kernel_(kernel),
        timer_(scheduler) {}

  /// Call it when the thread's request is about to get ESTALE.
  void expect(std::uint64_t request, pid_t thread, const client::Caller& caller,
              const client::Inode& stale, client::Rights wanted);
  bool expects(pid_t thread) const;

  /// Replaces NameResolver::lookup() while a retry is expected.
  client::AsyncResult<client::InodePtr> lookup(pid_t thread, const client::Caller& caller,
                                               client::Inode& directory, std::string_view name);

  /// Call it for each OPEN. None unless the OPEN is a second try.
  std::optional<Retry> take(pid_t thread, const client::Caller& caller, const client::Inode& inode,
                            client::Rights wanted);

  void clear();

  /// Takes over a predecessor's, and removes their files from `files`.
  void inherit(client::InheritedFiles& files, const std::set<std::uint64_t>& unanswered);

 private:
  struct ExpectedRetry {
    static void fields(auto& self, auto& wire) {
      wire(self.thread, self.user, self.wanted, self.nodeid, self.watched, self.missing,
           self.directory, self.name);
    }

    pid_t thread = 0;
    Credentials user;
    client::Rights wanted = 0;
    client::NodeId nodeid = 0;  ///< The inode that the second OPEN would be for.
    bool watched = false;
    TimePoint expires;
    bool busy = false;
    bool missing = false;  ///< The name was not found. The kernel may ask again, or make it.
    client::OpenFilePtr file;
    client::NodeId directory = 0;
    std::string name;
    client::Record saved;
  };
  using List = std::list<std::shared_ptr<ExpectedRetry>>;

  List::iterator find(pid_t thread, const Credentials& user, const client::Inode* opened);
  void save(ExpectedRetry& expected, std::uint64_t request);
  void renew(ExpectedRetry& expected) const;
  bool has_left_open(const ExpectedRetry& expected) const;
  void erase(List::iterator expected);
  void expire();

  Scheduler& scheduler_;
  client::Journal& journal_;
  client::NameResolver& lookups_;
  client::FileOpener& opener_;
  Kernel& kernel_;
  List expected_;
  Timer timer_;
};

}  // namespace rpcrdma::mount
