// rpcgen's own stubs on our handles, and on libtirpc's at the other end. The server is a process of
// its own, as libtirpc's tables are. RPCRDMA_TEST_RDMA_ADDRESS adds a real device.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "rpcrdma/rpcrdma.hpp"
#include "rpcrdma/tirpc.h"
#include "support/unique_fd.hpp"
#include "testing/helpers.hpp"
#include "trial.h"

namespace rpcrdma {
namespace {

using testing::HasSubstr;

struct Pairing {
  std::string name;
  Transport transport = Transport::tcp;
  std::string host = "127.0.0.1";
  bool stock_client = false;
  bool stock_server = false;
};

std::ostream& operator<<(std::ostream& out, const Pairing& pairing) { return out << pairing.name; }

std::vector<Pairing> our_pairings() {
  std::vector<Pairing> pairings{{"softrdma", Transport::softrdma}, {"tcp"}};
  if (const char* address = std::getenv("RPCRDMA_TEST_RDMA_ADDRESS")) {
    pairings.push_back({"device", Transport::rdma, address});
  }
  return pairings;
}

std::vector<Pairing> all_pairings() {
  std::vector<Pairing> pairings = our_pairings();
  pairings.push_back({.name = "stock_client", .stock_client = true});
  pairings.push_back({.name = "stock_server", .stock_server = true});
  return pairings;
}

template <typename Routine>
xdrproc_t as_routine(Routine routine) {
  return reinterpret_cast<xdrproc_t>(reinterpret_cast<void (*)()>(routine));
}

class Handles : public testing::TestWithParam<Pairing> {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(start_server("fragile"));
    connect();
  }

  void connect() {
    if (GetParam().stock_client) {
      sockaddr_storage address{};
      const netbuf server{sizeof address, Address::parse(url.host, url.port)->to_sockaddr(address),
                          &address};
      client = clnt_vc_create(::socket(AF_INET, SOCK_STREAM, 0), &server, TRIAL_PROGRAM,
                              TRIAL_VERSION, 0, 0);
      clnt_control(client, CLSET_FD_CLOSE, nullptr);
    } else {
      client = rpcrdma_clnt_create(url.to_string().c_str(), TRIAL_PROGRAM, TRIAL_VERSION);
    }
    ASSERT_NE(client, nullptr) << rpcrdma_last_error();
    set(CLSET_TIMEOUT, timeval{100, 0});
    rpcrdma_set_log([](int, const char* event, const char*) {
      closes += event == std::string("closed") ? 1 : 0;
    });
    closes = 0;
  }

  /// The last reply must leave before the server does.
  void TearDown() override {
    ASSERT_GT(server_pid, 0);
    if (client != nullptr) {
      EXPECT_NE(trial_quit_3(nullptr, client), nullptr) << said();
      clnt_destroy(client);
    }
    if (client == nullptr || HasFailure()) {
      ::kill(server_pid, SIGKILL);
    }
    EXPECT_EQ(await_server(), 0);
  }

  void start_server(std::string mood) {
    std::string program =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("trial_server");
    std::string where = GetParam().stock_server ? "stock" : url.to_string();
    std::array<int, 2> ends{};
    ASSERT_EQ(::pipe2(ends.data(), O_CLOEXEC), 0);
    const UniqueFd output(ends[0]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const std::array<char*, 4> arguments{program.data(), where.data(), mood.data(), nullptr};
    const int error =
        ::posix_spawn(&server_pid, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    ::close(ends[1]);
    ASSERT_EQ(error, 0);
    std::array<char, 8> port{};
    ASSERT_GT(::read(output.get(), port.data(), port.size() - 1), 0);
    url.port = std::stoi(port.data());
  }

  int await_server(int options = 0) const {
    int status = -1;
    ::waitpid(server_pid, &status, options);
    return status;
  }

  template <typename Value>
  void set(u_int request, Value value) {
    EXPECT_TRUE(clnt_control(client, request, &value)) << request;
  }

  template <typename Value>
  Value get(u_int request) {
    Value value{};
    EXPECT_TRUE(clnt_control(client, request, &value)) << request;
    return value;
  }

  std::string said() { return clnt_sperror(client, "call"); }

  clnt_stat call_plainly(rpcproc_t procedure, timeval timeout = {25, 0}) {
    return clnt_call(client, procedure, as_routine(xdr_void), nullptr, as_routine(xdr_void),
                     nullptr, timeout);
  }

  bool echoes(std::size_t size) {
    const Buffer sent = test::patterned(size, size);
    trial_bytes argument{static_cast<u_int>(size), reinterpret_cast<char*>(sent.data())};
    trial_bytes* result = trial_echo_3(&argument, client);
    return result != nullptr &&
           test::same_bytes(sent.bytes(), std::as_bytes(std::span(result->trial_bytes_val,
                                                                  result->trial_bytes_len))) &&
           clnt_freeres(client, as_routine(xdr_trial_bytes), result);
  }

  bool gets_zeros(u_int size) {
    trial_bytes* result = trial_zeros_3(&size, client);
    return result != nullptr && result->trial_bytes_len == size &&
           clnt_freeres(client, as_routine(xdr_trial_bytes), result);
  }

  static inline int closes = 0;
  Url url{GetParam().transport, GetParam().host, 0};
  pid_t server_pid = 0;
  CLIENT* client = nullptr;
};

/// For what only our handles do, at both ends.
class OurHandles : public Handles {};

class OnAStockServer : public Handles {};

TEST_P(Handles, CarryEverySizeUpToFourMebibytes) {
  for (const std::size_t size : {0, 1, 2, 3, 4, 1023, 65'537, 1 << 20, (4 << 20) - 1, 4 << 20}) {
    ASSERT_TRUE(echoes(size)) << size << said() << rpcrdma_last_error();
  }
  for (std::size_t size = 3960; size < 4100; size += 3) {
    ASSERT_TRUE(echoes(size)) << size << said() << rpcrdma_last_error();
  }
  EXPECT_EQ(closes, 0);
}

TEST_P(Handles, TellTheServerWhoCalls) {
  trial_caller* caller = trial_who_3(nullptr, client);
  ASSERT_NE(caller, nullptr) << said();
  EXPECT_EQ(caller->flavor, AUTH_NONE);
  EXPECT_EQ(caller->address, url.host);
  clnt_freeres(client, as_routine(xdr_trial_caller), caller);

  std::string machine(255, 'm');
  std::vector<gid_t> groups(16, 30);
  groups.back() = 31;
  client->cl_auth = authunix_create(machine.data(), 10, 20, 16, groups.data());
  caller = trial_who_3(nullptr, client);
  auth_destroy(client->cl_auth);
  client->cl_auth = authnone_create();
  ASSERT_NE(caller, nullptr) << said();
  EXPECT_EQ(std::tuple(caller->flavor, caller->machine, caller->uid, caller->gid),
            std::tuple(1U, machine, 10U, 20U));
  EXPECT_TRUE(
      std::ranges::equal(std::span(caller->groups.groups_val, caller->groups.groups_len), groups));
  clnt_freeres(client, as_routine(xdr_trial_caller), caller);
}

TEST_P(Handles, ReportRefusalsInLibtirpcsWords) {
  EXPECT_EQ(call_plainly(99), RPC_PROCUNAVAIL);
  EXPECT_EQ(trial_refuse_3(nullptr, client), nullptr);
  EXPECT_THAT(said(), HasSubstr("Client credential too weak"));
  set(CLSET_VERS, 9U);
  EXPECT_EQ(call_plainly(0), RPC_PROGVERSMISMATCH);
  EXPECT_THAT(said(), HasSubstr("low version = 3, high version = 3"));
  set<u_int>(CLSET_VERS, TRIAL_VERSION);
  set<u_int>(CLSET_PROG, TRIAL_PROGRAM + 1);
  EXPECT_EQ(call_plainly(0), RPC_PROGUNAVAIL);
  set<u_int>(CLSET_PROG, TRIAL_PROGRAM);
  EXPECT_EQ(call_plainly(0), RPC_SUCCESS);
  EXPECT_THAT(said(), HasSubstr("Success"));
  if (!GetParam().stock_server) {  // Which drops the connection instead.
    EXPECT_EQ(call_plainly(TRIAL_ECHO), RPC_CANTDECODEARGS);
  }
}

TEST_P(Handles, ReportWhatDoesNotFitItsTypeAndGoOn) {
  const xdrproc_t nothing = as_routine(xdr_void);
  const xdrproc_t caller = as_routine(xdr_trial_caller);
  trial_caller unsent{};
  std::string too_long(256, 'x');
  trial_caller oversize{.machine = too_long.data()};
  EXPECT_EQ(clnt_call(client, 0, nothing, nullptr, caller, &unsent, (timeval{25, 0})),
            RPC_CANTDECODERES);
  EXPECT_EQ(clnt_call(client, 0, caller, &oversize, nothing, nullptr, (timeval{25, 0})),
            RPC_CANTENCODEARGS);
  EXPECT_TRUE(echoes(1));
}

TEST_P(Handles, AnswerClntControl) {
  EXPECT_EQ(get<u_int>(CLGET_PROG), TRIAL_PROGRAM);
  EXPECT_EQ(get<u_int>(CLGET_VERS), TRIAL_VERSION);
  EXPECT_EQ(get<timeval>(CLGET_TIMEOUT).tv_sec, 100);
  EXPECT_EQ(ntohs(get<sockaddr_in>(CLGET_SERVER_ADDR).sin_port), url.port);
  EXPECT_EQ(get<netbuf>(CLGET_SVC_ADDR).len, sizeof(sockaddr_in));
  set(CLSET_XID, 77U);
  ASSERT_EQ(call_plainly(0), RPC_SUCCESS);
  if (!GetParam().stock_client) {  // Which counts down, in the wrong byte order.
    EXPECT_EQ(get<u_int>(CLGET_XID), 77U);
  }
  timeval negative{-5, 0};
  EXPECT_FALSE(clnt_control(client, CLSET_TIMEOUT, &negative));
}

TEST_P(Handles, FailAMessageOverTheLimitAndGoOn) {
  constexpr u_int kTooMuch = 5 << 20;
  const Pairing& pairing = GetParam();
  EXPECT_FALSE(echoes(kTooMuch));
  EXPECT_THAT(said(),
              HasSubstr(pairing.stock_client ? "can't decode arguments" : "Message too long"));
  EXPECT_FALSE(gets_zeros(kTooMuch));
  EXPECT_THAT(said(), HasSubstr(pairing.stock_server ? "Message too long" : "Remote system error"));
  EXPECT_TRUE(echoes(100'000)) << said();
  EXPECT_EQ(closes, 0);
}

TEST_P(OurHandles, KeepRepliesToTheSizeThatIsSet) {
  EXPECT_GT(get<u_int>(RPCRDMA_CLGET_MAX_REPLY), 4U << 20);
  set(RPCRDMA_CLSET_MAX_REPLY, 10'004U);
  EXPECT_FALSE(gets_zeros(20'000));
  EXPECT_THAT(said(), HasSubstr("Unable to receive"));
  EXPECT_THAT(rpcrdma_last_error(), HasSubstr("larger than the call left room for"));
  EXPECT_TRUE(gets_zeros(10'000)) << said();
  EXPECT_EQ(closes, 0);
}

TEST_P(OurHandles, CarryACallThroughTheServersRestart) {
  std::jthread caller([&] { EXPECT_NE(trial_freeze_3(nullptr, client), nullptr) << said(); });
  ASSERT_TRUE(WIFSTOPPED(await_server(WUNTRACED)));
  ::kill(server_pid, SIGKILL);
  await_server();
  start_server("sound");
  caller.join();
  EXPECT_TRUE(echoes(4 << 20)) << said();
  EXPECT_GE(closes, 1);
}

TEST_P(OurHandles, TimeOutAndThenWorkAgain) {
  set(CLSET_TIMEOUT, timeval{0, 50'000});
  EXPECT_EQ(call_plainly(TRIAL_FREEZE), RPC_TIMEDOUT);
  set(CLSET_TIMEOUT, timeval{100, 0});
  ASSERT_TRUE(WIFSTOPPED(await_server(WUNTRACED)));
  const std::jthread caller([&] { EXPECT_TRUE(echoes(100'000)) << said(); });
  ::kill(server_pid, SIGCONT);
}

TEST_P(OurHandles, MoveDataWhileAProcedureBlocks) {
  std::string sent(4 << 20, 'x');
  trial_bytes argument{static_cast<u_int>(sent.size()), sent.data()};
  trial_bytes* result = trial_hold_3(&argument, client);
  ASSERT_NE(result, nullptr) << said();
  EXPECT_TRUE(std::string_view(result->trial_bytes_val, result->trial_bytes_len) == sent);
  clnt_freeres(client, as_routine(xdr_trial_bytes), result);
  clnt_destroy(client);
  ASSERT_NO_FATAL_FAILURE(connect());
  ::kill(server_pid, SIGUSR1);
}

TEST_P(OurHandles, ServeSeveralClientsAtOnce) {
  constexpr u_int kCalls = 300;
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      CLIENT* own = rpcrdma_clnt_create(url.to_string().c_str(), TRIAL_PROGRAM, TRIAL_VERSION);
      ASSERT_NE(own, nullptr);
      for (u_int made = 0, count = 0; made < kCalls; ++made) {
        EXPECT_EQ(clnt_call(own, TRIAL_COUNT, as_routine(xdr_void), nullptr, as_routine(xdr_u_int),
                            &count, (timeval{100, 0})),
                  RPC_SUCCESS);
      }
      clnt_destroy(own);
    });
  }
  callers.clear();
  EXPECT_EQ(*trial_count_3(nullptr, client), 3 * kCalls + 1);
}

TEST_P(Handles, RunEqualCallsOfDifferentHandles) {
  for (u_int expected = 1; expected <= 3; ++expected) {
    clnt_destroy(client);
    ASSERT_NO_FATAL_FAILURE(connect());
    set(CLSET_XID, 500U);
    const u_int* count = trial_count_3(nullptr, client);
    ASSERT_NE(count, nullptr) << said();
    EXPECT_EQ(*count, expected);
  }
}

TEST_P(OurHandles, RunARetransmittedCallOnce) {
  const auto count_of = [](const Result<Reply>& reply) {
    return XdrReader(reply->results).get_u32();
  };
  const auto count_call = [] {
    return Call{
        .program = TRIAL_PROGRAM, .version = TRIAL_VERSION, .procedure = TRIAL_COUNT, .xid = 500};
  };
  const auto loop = *EventLoop::create();
  EXPECT_EQ(count_of(Client(*loop, url).call_and_wait(count_call())), 1U);
  Client resending(*loop, url);
  ASSERT_TRUE(resending.call_and_wait({TRIAL_PROGRAM, TRIAL_VERSION, 0}));
  EXPECT_EQ(count_of(resending.call_and_wait(count_call())), 1U);
  EXPECT_EQ(*trial_count_3(nullptr, client), 2U);
}

TEST_P(OurHandles, DeliverCallsThatWantNoAnswer) {
  EXPECT_EQ(call_plainly(TRIAL_IGNORE), RPC_SYSTEMERROR);
  EXPECT_EQ(call_plainly(TRIAL_IGNORE, {}), RPC_TIMEDOUT);
  EXPECT_EQ(
      clnt_call(client, TRIAL_COUNT, as_routine(xdr_void), nullptr, nullptr, nullptr, timeval{}),
      RPC_SUCCESS);
  set(CLSET_TIMEOUT, timeval{});
  for (int count = 0; count < 20; ++count) {
    EXPECT_EQ(call_plainly(TRIAL_COUNT), RPC_TIMEDOUT);
  }
  set(CLSET_TIMEOUT, timeval{100, 0});
  EXPECT_EQ(*trial_count_3(nullptr, client), 22U);
}

TEST_P(OurHandles, KeepOneClientsHandleApartFromAnothers) {
  CLIENT* other = rpcrdma_clnt_create(url.to_string().c_str(), TRIAL_PROGRAM, TRIAL_VERSION);
  ASSERT_NE(other, nullptr);
  EXPECT_EQ(trial_ignore_3(nullptr, other), nullptr);
  const bool_t* was_taken = trial_answer_ignored_3(nullptr, client);
  ASSERT_NE(was_taken, nullptr) << said();
  EXPECT_FALSE(*was_taken);
  EXPECT_NE(trial_dismiss_3(nullptr, client), nullptr) << said();
  EXPECT_NE(trial_count_3(nullptr, other), nullptr);
  clnt_destroy(other);
}

TEST_P(OurHandles, LeaveNothingOfAClientThatHasGone) {
  const auto descriptors = [&] {
    const std::string directory = "/proc/" + std::to_string(server_pid) + "/fd";
    return std::distance(std::filesystem::directory_iterator(directory), {});
  };
  ASSERT_EQ(call_plainly(0), RPC_SUCCESS);
  const auto before = descriptors();
  for (int count = 0; count < 3; ++count) {
    clnt_destroy(client);
    ASSERT_NO_FATAL_FAILURE(connect());
    ASSERT_EQ(call_plainly(0), RPC_SUCCESS);
  }
  EXPECT_TRUE(test::run_until(**EventLoop::create(), [&] { return descriptors() <= before; }));
}

TEST_P(OnAStockServer, GoOnSendingAfterManyCallsWereLeftUnanswered) {
  set(CLSET_TIMEOUT, timeval{0, 1});
  for (int count = 0; count < 200; ++count) {
    ASSERT_EQ(call_plainly(TRIAL_IGNORE), RPC_TIMEDOUT);
  }
  set(CLSET_TIMEOUT, timeval{100, 0});
  EXPECT_TRUE(echoes(100)) << said();
}

TEST_P(OurHandles, TakeBulkArgumentsFromTheCppInterface) {
  const auto loop = *EventLoop::create();
  const Buffer sent = test::patterned(50'001, 1);
  XdrWriter arguments;
  arguments.put_bulk(sent.share());
  const Result<Reply> reply =
      Client(*loop, url)
          .call_and_wait(
              {TRIAL_PROGRAM, TRIAL_VERSION, TRIAL_ECHO, {}, arguments.finish(), 60'000});
  ASSERT_TRUE(reply) << reply.error().message;
  EXPECT_TRUE(test::same_bytes(XdrReader(reply->results).get_opaque(sent.size()), sent.bytes()));
}

TEST(HandleCreation, FailsWithItsCause) {
  EXPECT_EQ(rpcrdma_clnt_create("udp://127.0.0.1", 1, 1), nullptr);
  EXPECT_THAT(clnt_spcreateerror("create"), HasSubstr("Unknown protocol"));
  EXPECT_EQ(rpcrdma_svc_create(nullptr), nullptr);
  EXPECT_EQ(errno, EINVAL);

  SVCXPRT* first = rpcrdma_svc_create("softrdma://127.0.0.1:0");
  const std::string taken = "softrdma://127.0.0.1:" + std::to_string(first->xp_port);
  EXPECT_EQ(rpcrdma_svc_create(taken.c_str()), nullptr);
  EXPECT_EQ(errno, EADDRINUSE);
  EXPECT_THAT(rpcrdma_last_error(), HasSubstr(std::to_string(first->xp_port)));
  svc_destroy(first);
  EXPECT_EQ(rpcrdma_clnt_create(taken.c_str(), 1, 1), nullptr);
  EXPECT_THAT(clnt_spcreateerror("create"), HasSubstr("Connection refused"));
}

INSTANTIATE_TEST_SUITE_P(, Handles, testing::ValuesIn(all_pairings()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, OnAStockServer,
                         testing::Values(Pairing{.name = "tcp", .stock_server = true}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, OurHandles, testing::ValuesIn(our_pairings()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma
