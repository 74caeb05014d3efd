// NFSv3 load through libnfs, on 127.0.0.1. An operation is one call, except that `create` is a
// CREATE and its REMOVE. Reads and writes go round the file; writes end with a COMMIT.

#include <nfsc/libnfs.h>
// These need the one above.
#include <nfsc/libnfs-raw-mount.h>
#include <nfsc/libnfs-raw-nfs.h>
#include <nfsc/libnfs-raw.h>
#include <poll.h>

#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "load.hpp"

namespace rpcrdma::comparison {
namespace {

constexpr std::string_view kUsage =
    "usage: compare_nfs MOUNT_PORT NFS_PORT EXPORT FILE FILE_BYTES getattr|read|write|create BYTES "
    "DEPTH CLIENTS SECONDS";

/// Connections, and the calls that wait on them.
class Connections {
 public:
  /// Gets a call's results. It may start another call.
  using Continuation = std::function<void(void* results)>;

  rpc_context* open(const std::string& port, int program) {
    rpc_context* rpc = contexts_.emplace_back(rpc_init_context());
    expect(rpc_connect_port_async(rpc, "127.0.0.1", std::stoi(port), program, 3, on_reply,
                                  wait_for([](void*) {})));
    run();
    return rpc;
  }

  template <typename Start, typename Wire>
  void call(rpc_context* rpc, Start start, Wire* arguments, Continuation next) {
    expect(start(rpc, on_reply, arguments, wait_for([then = std::move(next)](void* results) {
                   if (*static_cast<const int*>(results) != 0) {  // Each begins with its status.
                     die(fmt::format("a call got status {}", *static_cast<const int*>(results)));
                   }
                   then(results);
                 })));
  }

  /// Returns when no call is waiting.
  void run() {
    constexpr int kTimeoutMilliseconds = 30000;
    std::vector<pollfd> sockets(contexts_.size());
    while (waiting_ > 0) {
      for (std::size_t index = 0; index < sockets.size(); ++index) {
        sockets[index] = {rpc_get_fd(contexts_[index]),
                          static_cast<short>(rpc_which_events(contexts_[index]))};
      }
      if (::poll(sockets.data(), sockets.size(), kTimeoutMilliseconds) <= 0) {
        die("the server does not answer");
      }
      for (std::size_t index = 0; index < sockets.size(); ++index) {
        expect(sockets[index].revents == 0 ? 0
                                           : rpc_service(contexts_[index], sockets[index].revents));
      }
    }
  }

 private:
  struct Waiter {
    Connections& owner;
    Continuation next;
  };

  static void expect(int status) {
    if (status != 0) {
      die("libnfs failed");
    }
  }

  Waiter* wait_for(Continuation next) {
    ++waiting_;
    return new Waiter{*this, std::move(next)};
  }

  static void on_reply(rpc_context* rpc, int status, void* results, void* waiter) {
    const std::unique_ptr<Waiter> own(static_cast<Waiter*>(waiter));
    if (status != RPC_STATUS_SUCCESS) {
      die(fmt::format("a call failed: {}", rpc_get_error(rpc)));
    }
    --own->owner.waiting_;
    own->next(results);
  }

  std::vector<rpc_context*> contexts_;
  std::size_t waiting_ = 0;
};

nfs_fh3 as_handle(std::string& bytes) { return {{static_cast<u_int>(bytes.size()), bytes.data()}}; }

class NfsLoad {
 public:
  explicit NfsLoad(Arguments arguments)
      : name_(arguments[3]),
        file_size_(std::stoull(arguments[4])),
        work_(arguments[5]),
        data_(std::stoul(arguments[6]), 'w') {
    std::string path = arguments[2];
    connections_.call(connections_.open(arguments[0], MOUNT_PROGRAM), rpc_mount3_mnt_async,
                      path.data(), [this](void* results) {
                        const auto& root = static_cast<mountres3*>(results)->mountres3_u.mountinfo;
                        root_.assign(root.fhandle.fhandle3_val, root.fhandle.fhandle3_len);
                      });
    while (clients_.size() < std::stoul(arguments[8])) {
      clients_.push_back(connections_.open(arguments[1], NFS_PROGRAM));
    }
    LOOKUP3args wanted{{as_handle(root_), name_.data()}};
    connections_.call(clients_.at(0), rpc_nfs3_lookup_async, &wanted, [this](void* results) {
      const auto& file = static_cast<LOOKUP3res*>(results)->LOOKUP3res_u.resok.object.data;
      file_.assign(file.data_val, file.data_len);
    });
    connections_.run();
  }

  void run(std::size_t depth, const Trial& trial) {
    trial_ = &trial;
    for (std::size_t started = 0; started < depth * clients_.size(); ++started) {
      start(clients_[started % clients_.size()]);
    }
    connections_.run();
    if (work_ == "write") {
      COMMIT3args whole{as_handle(file_)};
      connections_.call(clients_[0], rpc_nfs3_commit_async, &whole, [](void*) {});
      connections_.run();
    }
    trial.report(started_);
  }

 private:
  void start(rpc_context* client) {
    if (trial_->is_over()) {
      return;
    }
    const auto size = static_cast<count3>(data_.size());
    const offset3 offset = started_++ * size % file_size_;
    if (work_ == "getattr") {
      GETATTR3args wanted{as_handle(file_)};
      connections_.call(client, rpc_nfs3_getattr_async, &wanted,
                        [this, client](void*) { start(client); });
    } else if (work_ == "read") {
      READ3args wanted{as_handle(file_), offset, size};
      connections_.call(client, rpc_nfs3_read_async, &wanted, [this, client](void* results) {
        moved(client, static_cast<READ3res*>(results)->READ3res_u.resok.data.data_len);
      });
    } else if (work_ == "write") {
      WRITE3args wanted{as_handle(file_), offset, size, UNSTABLE, {size, data_.data()}};
      connections_.call(client, rpc_nfs3_write_async, &wanted, [this, client](void* results) {
        moved(client, static_cast<WRITE3res*>(results)->WRITE3res_u.resok.count);
      });
    } else if (work_ == "create") {
      create_and_remove(client, fmt::format("new-{}", started_));
    } else {
      die(kUsage);
    }
  }

  void moved(rpc_context* client, std::size_t size) {
    if (size != data_.size()) {
      die("a transfer was short");
    }
    start(client);
  }

  void create_and_remove(rpc_context* client, std::string name) {
    CREATE3args wanted{{as_handle(root_), name.data()}, {GUARDED}};
    wanted.how.createhow3_u.g_obj_attributes.mode = {1, {0644}};
    connections_.call(client, rpc_nfs3_create_async, &wanted, [this, client, name](void*) mutable {
      REMOVE3args unwanted{{as_handle(root_), name.data()}};
      connections_.call(client, rpc_nfs3_remove_async, &unwanted,
                        [this, client](void*) { start(client); });
    });
  }

  Connections connections_;
  std::vector<rpc_context*> clients_;
  std::string name_;
  std::uint64_t file_size_;
  std::string work_;
  std::string data_;
  std::string root_;
  std::string file_;
  const Trial* trial_ = nullptr;
  std::uint64_t started_ = 0;
};

}  // namespace
}  // namespace rpcrdma::comparison

int main(int argc, char** argv) try {
  using namespace rpcrdma::comparison;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 10) {
    die(kUsage);
  }
  NfsLoad load(arguments);
  load.run(std::stoul(arguments[7]), Trial(arguments[9]));
} catch (const std::exception& error) {
  rpcrdma::comparison::die(error.what());
}
