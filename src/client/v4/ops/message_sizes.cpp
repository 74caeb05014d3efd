#include "client/v4/ops/message_sizes.hpp"

#include <algorithm>

#include "client/v4/conversions.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// Several hundred entries: few calls for a large directory, and little memory for each open one.
constexpr std::size_t kUsualPage = 65536;

/// The data that fits in a session's message beside the rest of a READ or WRITE, in whole pages.
std::size_t data_within(std::uint32_t message_size) {
  constexpr std::size_t kOverhead = 768;
  constexpr std::size_t kPage = 4096;
  return (message_size - kOverhead) / kPage * kPage;
}

}  // namespace

MessageSizes::MessageSizes(const AsyncRpcClient& rpc_client, const Session& session,
                           const Limits& limits)
    : rpc_client_(rpc_client),
      session_(session),
      max_file_size_(limits.file_size),
      read_size_(rpc_client.clock(), TransferSize::Direction::read, limits.read_size,
                 session.settings().logger),
      write_size_(rpc_client.clock(), TransferSize::Direction::write, limits.write_size,
                  session.settings().logger) {}

Limits MessageSizes::limits() const {
  return {std::min(read_size_.get(), data_within(session_.limits().maxresponsesize)),
          std::min(write_size_.get(), data_within(session_.limits().maxrequestsize)),
          max_file_size_};
}

/// A lowered size leaves room for little beside the data, so the page makes way for the attributes.
std::size_t MessageSizes::page_size() const {
  constexpr std::size_t kRest = 2 * kStatResultsSize + 256;
  if (read_size_.is_lowered()) {
    return std::max(read_size_.get(), kRest + 512) - kRest;
  }
  return std::min({std::max<std::size_t>(read_size_.get(), 4096), kUsualPage,
                   session_.limits().maxresponsesize - kRest - 512});
}

}  // namespace rpcrdma::client::v4
