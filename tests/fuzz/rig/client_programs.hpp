#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <memory>

#include "liar/simulated_mount.hpp"

namespace rpcrdma::fuzz {

/// Programs that use a mount, within the rules that the kernel keeps, and check what they get.
class Programs {
 public:
  enum class Action : std::uint8_t {
    // On a directory.
    lookup,
    make,
    create,
    link,
    remove,
    rename,
    list,
    // On any inode.
    stat,
    change,
    acl,
    xattr,
    read_link,
    open,
    // On an open file.
    read,
    write,
    append,
    sync,
    extents,
    lock,
    unlock,
    close,
  };
  static constexpr std::uint8_t kActions = static_cast<std::uint8_t>(Action::close) + 1;

  struct Order {
    Action action = Action::lookup;
    std::uint8_t from = 0;  ///< Which of the inodes or open files it works on.
    std::uint8_t to = 0;    ///< Where it puts what it gets, or a second one to work on.
    std::uint8_t how = 0;
  };

  explicit Programs(liar::SimulatedMount& mount);

  /// An order that the kernel would refuse does nothing.
  void start(Order order);

  /// Every operation must then end at once, whatever the server does.
  void kill_all();

  /// Waits for every operation, and closes every file.
  void finish();

 private:
  struct Running {
    client::Interruption signal;
    bool may_wait_for_ever = false;
  };

  client::Async<void> carry_out(Order order);
  client::AsyncResult<void> on_directory(const client::Caller& caller, Order order);
  client::AsyncResult<void> on_inode(const client::Caller& caller, Order order);
  client::AsyncResult<void> on_file(Running& running, Order order);
  client::AsyncResult<void> list(const client::Caller& caller, client::Inode& directory);
  client::AsyncResult<void> use_xattrs(const client::Caller& caller, client::Inode& inode,
                                       Order order);
  client::AsyncResult<void> read(client::Interruption* signal, client::OpenFile& file, Order order);
  client::AsyncResult<void> use_extents(client::Interruption* signal, client::OpenFile& file,
                                        Order order);
  client::AsyncResult<void> use_locks(Running& running, client::OpenFilePtr file, Order order);
  client::FileResult<void> keep(const client::FileResult<client::InodePtr>& inode, Order order);
  client::FileResult<void> keep(const client::FileResult<client::OpenFilePtr>& file, Order order);

  liar::SimulatedMount& mount_;
  client::FileSystem& files_;
  std::array<client::InodePtr, 4> inodes_;
  std::array<mode_t, 4> types_{};                             ///< As each inode was first seen.
  std::array<std::shared_ptr<client::OpenFilePtr>, 3> open_;  ///< The last share releases it.
  std::list<Running> running_;
};

}  // namespace rpcrdma::fuzz
