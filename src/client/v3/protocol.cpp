#include "client/v3/protocol.hpp"

#include <utility>

#include "client/v3/acl_ops.hpp"
#include "client/v3/data_ops.hpp"
#include "client/v3/directory_ops.hpp"
#include "client/v3/metadata_ops.hpp"
#include "client/v3/open_ops.hpp"

namespace rpcrdma::client::v3 {
namespace {

class V3Protocol final : public Protocol {
 public:
  V3Protocol(AsyncRpcClient& rpc_client, Limits limits, int timeout_error,
             std::shared_ptr<Logger> logger)
      : limits_(limits),
        calls_(rpc_client, timeout_error, logger),
        read_size_(rpc_client.clock(), TransferSize::Direction::read, limits.read_size, logger),
        write_size_(rpc_client.clock(), TransferSize::Direction::write, limits.write_size,
                    std::move(logger)) {}

  Limits limits() const override {
    Limits present = limits_;
    present.read_size = read_size_.get();
    present.write_size = write_size_.get();
    return present;
  }

  TimePoint last_heard() const override { return calls_.last_heard(); }
  bool is_server_busy() const override { return calls_.is_server_busy(); }
  void shut_down() override { calls_.rpc_client().close(); }

  MetadataOps& metadata_ops() override { return metadata_ops_; }
  DirectoryOps& directory_ops() override { return directory_ops_; }
  OpenOps& open_ops() override { return open_ops_; }
  DataOps& data_ops() override { return data_ops_; }
  LockOps& lock_ops() override { return lock_ops_; }
  AclOps& acl_ops() override { return acl_ops_; }
  XattrOps& xattr_ops() override { return xattr_ops_; }
  ExtentOps& extent_ops() override { return extent_ops_; }

 private:
  Limits limits_;
  CallRunner calls_;
  TransferSize read_size_;
  TransferSize write_size_;
  V3MetadataOps metadata_ops_{calls_};
  V3DirectoryOps directory_ops_{calls_, metadata_ops_, read_size_, limits_.read_size};
  V3OpenOps open_ops_;
  V3DataOps data_ops_{calls_, read_size_, write_size_};
  V3AclOps acl_ops_{calls_};

  // This version lacks these.
  LockOps lock_ops_;
  XattrOps xattr_ops_;
  ExtentOps extent_ops_;
};

}  // namespace

std::unique_ptr<Protocol> make_protocol(AsyncRpcClient& rpc_client, Limits limits,
                                        int timeout_error, std::shared_ptr<Logger> logger) {
  return std::make_unique<V3Protocol>(rpc_client, limits, timeout_error, std::move(logger));
}

}  // namespace rpcrdma::client::v3
