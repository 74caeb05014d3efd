// What a caller is told of failures that a test cannot easily cause.

#include <gtest/gtest.h>

#include "lib/fabric/faults.hpp"
#include "lib/rpc/rpc_message.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/xdr.hpp"
#include "world/wire.hpp"

namespace rpcrdma::rpc {
namespace {

/// Of a reply that has these words after its XID and type.
ErrorCode code_of_reply(std::initializer_list<std::uint32_t> words) {
  XdrWriter writer;
  writer.put_u64(1);
  for (const std::uint32_t word : words) {
    writer.put_u32(word);
  }
  return sim::results_of(writer.finish()).error().code;
}

TEST(FailureTexts, AReplyThatIsCutShortOrUnknownIsABadReply) {
  EXPECT_EQ(code_of_reply({0, 0, 0}), ErrorCode::bad_reply);
  EXPECT_EQ(code_of_reply({0, 0, 0, 99}), ErrorCode::bad_reply);
  EXPECT_EQ(code_of_reply({1, 1}), ErrorCode::bad_reply);
  EXPECT_EQ(code_of_reply({1, 0, 3, 3}), ErrorCode::version_unavailable);
}

TEST(FailureTexts, EachErrorOfAPathHasTheReasonThatTheLogPromises) {
  for (const auto& [number, reason] : {std::pair(ECONNABORTED, "local_error"),
                                       {ENETUNREACH, "no_route"},
                                       {EPERM, "no_route"},
                                       {EAFNOSUPPORT, "no_route"},
                                       {EADDRNOTAVAIL, "no_address"}}) {
    const auto fault = fabric::path_fault(number);
    EXPECT_EQ(to_string(fault.reason), reason) << number;
    EXPECT_EQ(fault.number, number);
  }
}

TEST(FailureTexts, AListenerThatCannotStartSaysWhy) {
  const Address local = *Address::parse("127.0.0.1", 111);
  EXPECT_EQ(to_string(fabric::listen_fault(EADDRINUSE, local, "").reason), "port_in_use");
  EXPECT_EQ(to_string(fabric::listen_fault(EAFNOSUPPORT, local, "").reason), "no_address");
  EXPECT_TRUE(fabric::listen_fault(EACCES, local, "").detail.starts_with("port 111 needs root"));
  EXPECT_NE(fabric::listen_fault(EMFILE, local, "").detail.find("ulimit -n"), std::string::npos);

  const std::unique_ptr<EventLoop> loop = *EventLoop::create();
  const auto named = Server(*loop).listen({Transport::tcp, "localhost", 0});
  ASSERT_FALSE(named);
  EXPECT_NE(named.error().message.find("give a numeric address"), std::string::npos);
}

}  // namespace
}  // namespace rpcrdma::rpc
