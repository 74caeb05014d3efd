#pragma once

// compare_calls: NFS load through our library, which costs the client little, and the do-nothing
// server. Each client has one connection and uses one file.

#include <memory>
#include <string>

#include "../load.hpp"
#include "nfs/v3/types.hpp"
#include "rpcrdma/client.hpp"

namespace rpcrdma::comparison {

using nfs::v3::StableHow;

/// The loop that all clients share, and how many of their calls wait.
class CallLoop {
 public:
  EventLoop& loop() const { return *loop_; }

  /// `then` gets the results, and may make more calls.
  template <typename Then>
  void call(Client& client, Call call, Then then) {
    ++waiting_;
    client.call(std::move(call), [this, next = std::move(then)](Result<Reply> reply) mutable {
      if (!reply) {
        die("a call failed: " + reply.error().message);
      }
      // Every result that is asked for begins with its status.
      if (const std::uint32_t status = XdrReader(reply->results).get_u32(); status != 0) {
        die(fmt::format("a call got status {}", status));
      }
      next(reply->results);
      if (--waiting_ == 0) {
        loop_->stop();
      }
    });
  }

  /// Until every call is answered.
  void run() const {
    if (waiting_ > 0) {
      loop_->run();
    }
  }

 private:
  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  std::size_t waiting_ = 0;
};

struct Target {
  Url server;  ///< With the export's path.
  std::uint16_t mount_port = 0;
  Credentials user;
  std::string file;
  std::uint32_t depth = 1;
};

/// An operation's `stream` is below the depth, and has no other operation in flight. Any failure
/// ends the program.
class NfsClient {
 public:
  virtual ~NfsClient() = default;

  virtual void read(std::uint32_t stream, std::uint64_t offset, std::uint32_t size, Task done) = 0;
  virtual void write(std::uint32_t stream, std::uint64_t offset, Buffer data, StableHow stable,
                     Task done) = 0;
  virtual void create_and_remove(std::uint32_t stream, const std::string& name, Task done) = 0;

  /// The call by which a mount opens the file by name: LOOKUP, or OPEN.
  virtual void open(std::uint32_t stream, Task done) = 0;

  /// One call that asks for the file's attributes `count` times, which only version 4 can do.
  virtual void getattrs(std::uint32_t /*stream*/, std::uint32_t /*count*/, Task /*done*/) {
    die("version 3 has no COMPOUND");
  }

  // These two run the loop until they are done.
  virtual void commit() = 0;
  virtual void leave() {}
};

inline void expect_size(std::size_t moved, std::size_t wanted) {
  if (moved != wanted) {
    die("a transfer was short");
  }
}

std::unique_ptr<NfsClient> connect_v3(CallLoop& calls, const Target& target);
std::unique_ptr<NfsClient> connect_v4(CallLoop& calls, const Target& target);

/// What the do-nothing server answers.
Message hollow_results(std::uint32_t program, std::uint32_t version, std::uint32_t procedure,
                       XdrReader arguments);
void serve_hollow_nfs(const Url& url);

}  // namespace rpcrdma::comparison
