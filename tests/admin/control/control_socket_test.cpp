// Control sockets, their protocol and how they are found. tests/system drives real mounts.

#include "admin/control/control_socket.hpp"

#include <gtest/gtest.h>
#include <sys/syscall.h>

#include <array>
#include <fstream>
#include <future>
#include <nlohmann/json.hpp>

#include "admin/control/query.hpp"
#include "admin/control/request_listener.hpp"
#include "admin/control/state_json.hpp"
#include "admin/process/signals.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::control {
namespace {

using namespace std::literals;
namespace fs = std::filesystem;

ConnectionStatus open_connection() {
  return {.id = 7,
          .state = ConnectionState::connected,
          .transport = Transport::rdma,
          .peer = *Address::parse("192.0.2.2", 20049),
          .local = *Address::parse("192.0.2.1", 700),
          .device = "rxe0",
          .memreg = "windows",
          .slots = 64,
          .read_depth = 16,
          .inline_size = 4096,
          .in_flight = 3,
          .waits = {{"credit", 2, 9}}};
}

class Control : public testing::Test {
 protected:
  Result<std::unique_ptr<ControlSocket>> open() {
    return open_daemon_socket(*loop, path, {.status = [this] { return status; }});
  }

  /// Asks from another thread while the loop runs.
  Result<Json> query(std::string_view command, std::optional<uid_t> owner = {}) {
    auto asked = std::async(std::launch::async, [&] {
      return ask(std::vector{SocketLocation{path, owner}}, command, 60s).front();
    });
    EXPECT_TRUE(
        test::run_until(*loop, [&] { return asked.wait_for(0s) == std::future_status::ready; }));
    return asked.get();
  }

  template <typename Action>
  UniqueFd raw_socket(Action bind_or_connect) const {
    UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
    const sockaddr_un address = *unix_address(path);
    EXPECT_EQ(
        bind_or_connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
        0);
    return socket;
  }

  std::string read_to_end(const UniqueFd& socket) {
    std::string text;
    EXPECT_TRUE(test::run_until(*loop, [&] {
      std::array<char, 4096> bytes{};
      const ssize_t count = ::recv(socket.get(), bytes.data(), bytes.size(), 0);
      text.append(bytes.data(), std::max<ssize_t>(count, 0));
      return count == 0 || (count < 0 && errno != EAGAIN);
    }));
    return text;
  }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  test::ScratchDirectory directory;
  std::string path = directory.path() / "control.sock";
  ServerStatus status;
};

TEST_F(Control, StatusUsesTheConnectionLogsNames) {
  status.connections = {open_connection()};
  status.listeners = {{.url = *Url::parse("rdma://[::]"), .problem = "no \xff device"}};
  const auto socket = open();
  const Json result = *query("status");
  EXPECT_EQ(result["pid"], ::getpid());
  EXPECT_EQ(result["listeners"].dump(),
            R"([{"url":"rdma://[::]:20049","listening":false,"problem":"no \\xff device"}])");
  EXPECT_EQ(result["connections"].dump(),
            R"([{"conn":7,"state":"connected","transport":"rdma","peer":"192.0.2.2:20049",)"
            R"("local":"192.0.2.1:700","slots":64,"device":"rxe0","memreg":"windows","ird":16,)"
            R"("inline":4096,"in_flight":3,"waits":[{"name":"credit","waiting":2,"total":9}],)"
            R"("thread":0}])");
}

TEST_F(Control, BothVersionsOfAnOperationAreAddedUp) {
  status.procedures = {{100003, 3, 6, 2}, {100003, 4, 18, 7}, {100003, 4, 25, 3}};
  const auto socket = open();
  const Json operations = (*query("status"))["operations"];
  EXPECT_EQ(operations["READ"]["calls"], 5);
  EXPECT_EQ(operations["OPEN"]["calls"], 7);
}

TEST(StateStatus, NamesFilesOnlyToPrivilegedCallers) {
  const StateReport report{
      .client_count = 1,
      .lock_count = 1,
      .clients = {{.id = 1, .name = "node\xff\n"}},
      .locks = {{.file = {1, 12, "secret\x1b"}, .exclusive = true, .first = 5}}};
  EXPECT_EQ(describe_state(report, Privilege::status_only).dump(),
            R"({"lease_ms":0,"client_count":1,"open_count":0,"lock_count":1,)"
            R"("delegations":{"read":0,"write":0,"granted":0,"recalled":0,"revoked":0}})");
  const Json all = describe_state(report, Privilege::full);
  EXPECT_EQ(all["clients"][0]["name"], R"(node\xff\x0a)");
  EXPECT_EQ(all["locks"].dump(),
            R"([{"client":1,"inode":12,"name":"secret\\x1b","type":"write","first":5}])");
}

TEST_F(Control, AConnectionThatNeverReadsBlocksNoOther) {
  status.connections.assign(1500, open_connection());  // More than a socket's buffer holds.
  const auto socket = open();
  const UniqueFd never_read = raw_socket(::connect);
  const std::string request = encode_request("status");
  ASSERT_GT(::write(never_read.get(), request.data(), request.size()), 0);
  EXPECT_EQ((*query("status"))["connections"].size(), 1500U);
}

TEST_F(Control, OurOwnDelayDoesNotTimeAConnectionOut) {
  UniqueFd listener = raw_socket(::bind);
  ASSERT_EQ(::listen(listener.get(), 1), 0);
  // With a timeout of zero, every timer has expired by the loop's next iteration.
  const auto requests = RequestListener::open(
      *loop, std::move(listener),
      {.request_end = "\n",
       .max_request_size = 100,
       .privilege_of = [](int) { return Privilege::status_only; },
       .respond = [](std::string_view, Privilege, const OnReply& reply) { reply("pong"); }});
  const UniqueFd connection = raw_socket(::connect);
  ASSERT_EQ(::write(connection.get(), "ping\n", 5), 5);
  EXPECT_EQ(read_to_end(connection), "pong");
}

TEST_F(Control, IdleConnectionsAreClosed) {
  const auto socket = open();
  std::vector<UniqueFd> idle(40);
  std::ranges::generate(idle, [this] { return raw_socket(::connect); });
  for (const UniqueFd& connection : idle) {
    EXPECT_EQ(read_to_end(connection), "");
  }
  EXPECT_TRUE(query("status"));
}

TEST_F(Control, BadRequestsGetAnErrorAndChangeNothing) {
  const auto socket = open();
  const std::pair<std::string, const char*> cases[] = {
      {"hello\n", "no control request"},
      {"{\"protocol\":1,\"command\":7}\n", "no control request"},
      {std::string(2000, '[') + std::string(2000, ']') + "\n", "no control request"},
      {std::string(kMaxRequestSize, ' '), "no control request"},
      {"{\"protocol\":2,\"command\":\"status\"}\n", "protocol 1"},
      {"{\"protocol\":1,\"command\":\"\\u001b\"}\n", "no command '\\x1b'"},
  };
  for (const auto& [request, expected] : cases) {
    const UniqueFd connection = raw_socket(::connect);
    ASSERT_GT(::write(connection.get(), request.data(), request.size()), 0);
    const std::string message = decode_reply(read_to_end(connection)).error().message;
    EXPECT_NE(message.find(expected), std::string::npos) << message;
  }
  EXPECT_TRUE(query("status"));
}

TEST_F(Control, ReplacesAStaleSocketButNeitherALiveOneNorAFile) {
  std::ofstream(path) << "precious";
  EXPECT_EQ(open().error().number, EEXIST);
  EXPECT_EQ(fs::file_size(path), 8U);
  fs::remove(path);

  raw_socket(::bind);
  EXPECT_EQ(query("status").error().code, ErrorCode::unreachable);
  auto socket = open();
  ASSERT_TRUE(socket);
  EXPECT_EQ(open().error().number, EADDRINUSE);
  EXPECT_TRUE(query("status"));
  socket->reset();
  EXPECT_FALSE(fs::exists(path));

  path += std::string(200, 'x');
  EXPECT_EQ(open().error().code, ErrorCode::invalid_argument);
}

TEST_F(Control, LeavesASuccessorsSocketAlone) {
  auto first = open();
  fs::remove(path);
  const auto second = open();
  first->reset();
  EXPECT_TRUE(query("status"));
}

TEST_F(Control, AFrozenProcessTimesOutEvenWithAFullBacklog) {
  const auto socket = open();
  for (const Result<Json>& answer : ask(std::vector(100, SocketLocation{path}), "status", 20ms)) {
    EXPECT_EQ(answer.error().code, ErrorCode::timed_out);
  }
}

TEST_F(Control, ASocketOfTheWrongUserIsNotTrusted) {
  // The raw call changes this thread alone.
  const bool root = ::geteuid() == 0;
  fs::permissions(directory.path(), fs::perms::all);
  ASSERT_TRUE(!root || ::syscall(SYS_setresuid, -1, 1001, -1) == 0);
  const uid_t holder = ::geteuid();
  const auto socket = open();
  ASSERT_TRUE(!root || ::syscall(SYS_setresuid, -1, 0, -1) == 0);
  EXPECT_EQ(query("status", 0).error().code, ErrorCode::denied);
  EXPECT_TRUE(query("status", holder));
}

TEST_F(Control, SignalsArriveOnTheLoop) {
  std::vector<int> seen;
  const auto watch =
      SignalWatch::create(*loop, {SIGUSR1, SIGUSR2}, [&](int signal) { seen.push_back(signal); });
  ASSERT_EQ(::raise(SIGUSR1) + ::raise(SIGUSR2), 0);
  ASSERT_TRUE(test::run_until(*loop, [&] { return seen.size() == 2; }));
  EXPECT_EQ(seen, (std::vector{SIGUSR1, SIGUSR2}));
}

TEST(Protocol, AnyoneMayLookAtAMountAndOnlyItsOwnerMayReconnect) {
  int reconnects = 0;
  const ConnectionStatus lost{.state = ConnectionState::connecting,
                              .reconnects = 2,
                              .last_error = "refused",
                              .outage = 1500ms,
                              .next_attempt = 250ms};
  const MountControls controls{.status = [&] { return ClientStatus{.connections = {lost}}; },
                               .reconnect = [&] { ++reconnects; },
                               .unwritten_bytes = [] { return std::size_t{0}; }};
  const auto request = [&](std::string_view command, Privilege privilege) {
    return decode_reply(answer({}, controls, encode_request(command), privilege));
  };
  EXPECT_EQ((*request("status", Privilege::status_only))["connections"].dump(),
            R"([{"conn":0,"state":"connecting","transport":"rdma","in_flight":0,"waits":[],)"
            R"("reconnects":2,"last_error":"refused","outage_ms":1500,"next_attempt_ms":250}])");
  EXPECT_FALSE(request("reconnect", Privilege::status_only));
  EXPECT_EQ(reconnects, 0);
  EXPECT_TRUE(request("reconnect", Privilege::full));
  EXPECT_EQ(reconnects, 1);
}

TEST(Protocol, RepliesAreUntrusted) {
  EXPECT_EQ(decode_reply(R"({"protocol":1,"result":{"a":["\u001b"]}})")->dump(),
            R"({"a":["\\x1b"]})");
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  for (const std::string& reply :
       {""s, "[]"s, R"({"protocol":2,"result":{}})"s, R"({"protocol":1,"result":5})"s,
        R"({"protocol":1,"result":{"a":)" + deep + "}}"}) {
    EXPECT_EQ(decode_reply(reply).error().code, ErrorCode::bad_reply) << reply.substr(0, 40);
  }
}

TEST(Protocol, AReplyCannotReachTheTerminalThroughAKey) {
  EXPECT_FALSE(decode_reply(R"({"protocol":1,"result":{"operations":{"\u001b[2J":{}}}})"));
}

// Neither reply may take time that grows with the square of its size.
TEST(Protocol, AReplyMayHaveManyObjectsButNotManyKeysInOne) {
  std::string objects = R"({"protocol":1,"result":{"a":[{})";
  std::string keys = R"({"protocol":1,"result":{"a":0)";
  for (int count = 1; count < 50'000; ++count) {
    objects += R"(,{"b":0})";
    keys += ",\"" + std::to_string(count) + "\":0";
  }
  EXPECT_EQ(decode_reply(objects + "]}}")->at("a").size(), 50'000U);
  EXPECT_FALSE(decode_reply(keys + "}}"));
}

TEST(Protocol, TextThatIsNotUtf8DoesNotEndTheProcess) {
  const DaemonControls controls{
      .exports = [](const ExportsQuery&, const OnResult& reply) { reply(Json{{"a", "\xff"}}); }};
  std::string reply;
  answer(controls, encode_request(ExportsQuery{}), Privilege::full,
         [&](const std::string& given) { reply = given; });
  EXPECT_EQ(decode_reply(reply)->at("a"), "\uFFFD");
}

TEST(MountTable, ListsOnlyOurMounts) {
  const std::vector<MountEntry> expected{{"/mnt/a b\\", "server:/x y", "0:53", 0},
                                         {"/home/u/-", "[::1]:/e", "0:54", 1000}};
  EXPECT_EQ(parse_mount_table(R"(22 1 8:1 / / rw - ext4 /dev/sda1 rw
30 22 0:53 / /mnt/a\040b\134 rw shared:1 master:2 - fuse.rpcrdma server:/x\040y rw,user_id=0,group_id=0
31 22 0:54 / /home/u/- rw - fuse.rpcrdma [::1]:/e rw,user_id=1000,group_id=1000
32 22 0:55 / /mnt/ssh rw - fuse.sshfs fuse.rpcrdma rw,user_id=0
33 22 0:56 / /cut rw - fuse.rpcrdma
)"),
            expected);
}

TEST(MountTable, FindsTheTopmostMountWithoutLookingInsideAny) {
  const test::ScratchDirectory directory;
  const std::string root = fs::canonical(directory.path());
  fs::create_directories(root + "/mnt");
  fs::create_directory_symlink("mnt", root + "/relative");
  fs::create_directory_symlink(root + "/relative/", root + "/absolute");
  fs::create_directory_symlink("loop", root + "/loop");
  fs::create_directory_symlink("..", root + "/mnt/inside");
  const std::vector<MountEntry> mounts{{root + "/mnt", "hidden"}, {root + "/mnt", "top"}};
  for (const char* name : {"/mnt", "//mnt/./", "/relative", "/absolute", "/mnt/inside/.."}) {
    const Result<MountEntry> found = find_mount(mounts, root + name);
    ASSERT_TRUE(found) << name;
    EXPECT_EQ(found->source, "top");
  }
  for (const char* name : {"", "/mn", "/mnt/below", "/loop", "/mnt/inside/mnt"}) {
    EXPECT_FALSE(find_mount(mounts, root + name)) << name;
  }
}

}  // namespace
}  // namespace rpcrdma::control
