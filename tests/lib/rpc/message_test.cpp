// RPC headers, with libtirpc as the independent judge.

#include <gtest/gtest.h>
#include <rpc/rpc.h>

#include <array>
#include <cstring>

#include "lib/rpc/rpc_message.hpp"
#include "rpcrdma/xdr.hpp"
#include "testing/helpers.hpp"
#include "world/random.hpp"
#include "world/wire.hpp"

namespace rpcrdma::rpc {
namespace {

XDR reading(const Buffer& bytes) {
  XDR xdr;
  xdrmem_create(&xdr, reinterpret_cast<char*>(bytes.data()), bytes.size(), XDR_DECODE);
  return xdr;
}

bool_t no_results(XDR* /*xdr*/, ...) { return TRUE; }

/// How libtirpc's client would report the reply.
rpc_err verdict_on(const Buffer& reply) {
  XDR xdr = reading(reply);
  rpc_msg message{};
  message.acpted_rply.ar_results.proc = no_results;
  rpc_err error{};
  EXPECT_TRUE(xdr_replymsg(&xdr, &message));
  _seterr_reply(&message, &error);
  return error;
}

Buffer sample_call() {
  const Call call{100003, 3, 6, Credentials{1000, 100, {4, 24, 27}}};
  return sim::call_message(77, call, "node-1").stream;
}

Buffer with_word(const Buffer& original, std::size_t index, std::uint32_t value) {
  Buffer copy = Buffer::copy_of(original.bytes());
  const std::uint32_t word = htonl(value);
  std::memcpy(copy.data() + 4 * index, &word, sizeof word);
  return copy;
}

TEST(RpcMessage, LibtirpcReadsOurCall) {
  const Buffer bytes = sample_call();
  XDR xdr = reading(bytes);
  std::array<char, MAX_AUTH_BYTES> credentials{};
  rpc_msg message{};
  message.rm_call.cb_cred.oa_base = credentials.data();
  ASSERT_TRUE(xdr_callmsg(&xdr, &message));
  EXPECT_EQ(xdr_getpos(&xdr), bytes.size());
  const call_body& body = message.rm_call;
  EXPECT_EQ(std::tuple(message.rm_xid, body.cb_prog, body.cb_vers, body.cb_proc),
            std::tuple(77U, 100003U, 3U, 6U));
  ASSERT_EQ(body.cb_cred.oa_flavor, AUTH_SYS);

  xdrmem_create(&xdr, credentials.data(), body.cb_cred.oa_length, XDR_DECODE);
  std::array<char, MAX_MACHINE_NAME + 1> host{};
  std::array<gid_t, NGRPS> groups{};
  authunix_parms caller{.aup_machname = host.data(), .aup_gids = groups.data()};
  ASSERT_TRUE(xdr_authunix_parms(&xdr, &caller));
  EXPECT_STREQ(host.data(), "node-1");
  EXPECT_EQ(std::tuple(caller.aup_uid, caller.aup_gid, caller.aup_len, groups[2]),
            std::tuple(1000U, 100U, 3U, 27U));
}

TEST(RpcMessage, LibtirpcReadsEachOfOurAnswers) {
  EXPECT_EQ(verdict_on(sim::reply_message(1, {}).stream).re_status, RPC_SUCCESS);
  EXPECT_EQ(verdict_on(encode_no_program(1)).re_status, RPC_PROGUNAVAIL);
  EXPECT_EQ(verdict_on(encode_no_procedure(1)).re_status, RPC_PROCUNAVAIL);
  EXPECT_EQ(verdict_on(encode_refusal(1, Refusal::bad_arguments)).re_status, RPC_CANTDECODEARGS);
  EXPECT_EQ(verdict_on(encode_refusal(1, Refusal::server_fault)).re_status, RPC_SYSTEMERROR);
  EXPECT_EQ(verdict_on(encode_refusal(1, Refusal::weak_credentials)).re_why, AUTH_TOOWEAK);
  const rpc_err mismatch = verdict_on(encode_no_version(1, 3, 4));
  EXPECT_EQ(std::tuple(mismatch.re_status, mismatch.re_vers.low, mismatch.re_vers.high),
            std::tuple(RPC_PROGVERSMISMATCH, 3U, 4U));
}

TEST(RpcMessage, ABadHeaderGetsItsProperAnswer) {
  const auto answer = [](std::size_t word, std::uint32_t value) {
    return verdict_on(sim::decoded_call({.stream = with_word(sample_call(), word, value)}).error());
  };
  EXPECT_EQ(answer(2, 3).re_status, RPC_VERSMISMATCH);
  EXPECT_EQ(answer(6, RPCSEC_GSS).re_why, AUTH_BADCRED);
  EXPECT_EQ(answer(7, 401).re_why, AUTH_BADCRED);
  EXPECT_EQ(answer(14, 17).re_why, AUTH_BADCRED);  // The count of groups.
  EXPECT_EQ(answer(19, 4).re_why, AUTH_BADVERF);
}

TEST(RpcMessage, ACallThatIsCutShortOrScrambledIsAnsweredOrUnderstood) {
  const Buffer whole = sample_call();
  for (std::size_t size = 4; size < whole.size(); ++size) {
    const auto decoded = sim::decoded_call({.stream = whole.slice(0, size)});
    ASSERT_FALSE(decoded) << size;
    EXPECT_NE(verdict_on(decoded.error()).re_status, RPC_SUCCESS) << size;
  }
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    sim::Random random(seed);
    const auto decoded =
        sim::decoded_call({.stream = with_word(whole, random.between(1, whole.size() / 4 - 1),
                                               random.between(0, ~0U) >> random.between(0, 31))});
    EXPECT_TRUE(decoded ? decoded->xid == 77
                        : verdict_on(decoded.error()).re_status != RPC_SUCCESS);
  }
}

}  // namespace
}  // namespace rpcrdma::rpc
