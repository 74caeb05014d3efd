// The version 3 protocol against a scripted server, on a real connection.

#include <gtest/gtest.h>

#include "client/connect/connect.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "rpcrdma/server.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::client {
namespace {

namespace wire = nfs::v3;
using nfs::Status;

template <typename Value>
Async<void> store(Async<Value> operation, std::optional<Value>& result) {
  Value value = co_await operation;
  result.emplace(std::move(value));
}

struct Version3Test : testing::Test {
  Version3Test() {
    Program files{wire::kProgram, wire::kVersion};
    for (std::uint32_t number = 1; number < std::tuple_size_v<wire::Procedures>; ++number) {
      files.procedures[number].handler = [this](Request request) {
        Message results = script.at(request.procedure())(request.arguments());
        request.reply(std::move(results));
      };
    }
    server.serve(std::move(files));
    on<wire::Fsinfo>([](auto&) { return wire::FsinfoResults{.rtmax = 8192, .wtmax = 1 << 30}; });
    on<wire::Getattr>([](auto&) {
      return wire::GetattrResults{.attributes = {.type = wire::FileType::directory, .fileid = 9}};
    });
    settings.port = listen(server, Transport::tcp);
  }

  template <typename Procedure>
  void on(std::function<typename Procedure::Results(const typename Procedure::Arguments&)> answer) {
    script[Procedure::kNumber] = [answer = std::move(answer)](const Message& arguments) {
      return nfs::encode(answer(nfs::decode<typename Procedure::Arguments>(arguments).value()));
    };
  }

  static std::uint16_t listen(Server& listener, Transport transport) {
    return listener.listen({transport, "127.0.0.1", 0})->url.port;
  }

  void offer_mount(Server& offerer) {
    Program program{nfs::mount3::kProgram, nfs::mount3::kVersion};
    program.procedures[nfs::mount3::Mount::kNumber].handler = [this](Request request) {
      request.reply(nfs::encode(mount_results));
    };
    offerer.serve(std::move(program));
  }

  template <typename Value>
  Value run(Async<Value> operation) {
    std::optional<Value> result;
    tasks.spawn(store(std::move(operation), result));
    EXPECT_TRUE(test::run_until(*loop, [&] { return result.has_value(); }));
    return std::move(result.value());
  }

  Protocol& mounted() {
    offer_mount(server);
    remote = *run(connect_export(*loop, settings));
    return *remote.protocol;
  }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  TaskGroup tasks{*loop};
  Server server{*loop};
  std::map<std::uint32_t, std::function<Message(const Message&)>> script;
  nfs::mount3::MountResults mount_results;
  ConnectSettings settings{.host = "127.0.0.1", .path = "/data", .transport = Transport::tcp};
  RemoteExport remote;
  Caller me;
};

TEST_F(Version3Test, SizesAreTheSmallerOfBothEnds) {
  const Limits limits = mounted().limits();
  EXPECT_EQ(limits.read_size, 8192U);
  EXPECT_EQ(limits.write_size, kMaxTransferSize);
  EXPECT_EQ(remote.fallback_notice, "");
}

TEST_F(Version3Test, AFallbackIsNeverSilent) {
  const auto log = std::make_shared<test::RecordingLogger>();
  settings.rpc.logger = log;
  settings.transport.reset();
  settings.port = listen(server, Transport::softrdma);
  mounted();
  EXPECT_TRUE(remote.fallback_notice.starts_with("using softrdma"));
  EXPECT_EQ(test::field(log->records("fallback").at(0), "transport"), "softrdma");
}

TEST_F(Version3Test, MountMayLiveOnAnotherPort) {
  Server mountd(*loop);
  offer_mount(mountd);
  settings.mount_port = listen(mountd, Transport::tcp);
  EXPECT_EQ(run(connect_export(*loop, settings))->root.attributes.file_id, 9U);
}

TEST_F(Version3Test, EachRefusalHasItsOwnWords) {
  offer_mount(server);
  const auto complaint = [this] { return run(connect_export(*loop, settings)).error().message; };
  mount_results = {.status = Status::noent};
  EXPECT_NE(complaint().find("no exported directory /data"), std::string::npos);
  mount_results = {.status = Status::acces};
  EXPECT_NE(complaint().find("denies access"), std::string::npos);
  mount_results = {.auth_flavors = {390003}};
  EXPECT_NE(complaint().find("Kerberos"), std::string::npos);
}

TEST_F(Version3Test, ABusyServerIsAskedAgain) {
  Protocol& protocol = mounted();
  int calls = 0;
  const TimePoint heard = protocol.last_heard();
  on<wire::Commit>([&](auto&) {
    EXPECT_EQ(protocol.last_heard(), heard) << "JUKEBOX must not prolong a shutdown";
    return wire::CommitResults{.status = ++calls < 3 ? Status::jukebox : Status::ok,
                               .writeverf = 5};
  });
  EXPECT_EQ(run(protocol.data_ops().commit(me, "f"))->write_verifier, 5U);
  EXPECT_EQ(calls, 3);
}

TEST_F(Version3Test, CountsThatDisagreeAreErrors) {
  Protocol& protocol = mounted();
  for (const auto& lie :
       std::vector<std::pair<std::uint32_t, std::size_t>>{{8, 4}, {4, 8}, {0, 0}, {100, 100}}) {
    on<wire::Read>([&](auto&) {
      return wire::ReadResults{.count = lie.first, .data = test::patterned(lie.second, 0)};
    });
    EXPECT_EQ(run(protocol.data_ops().read(me, "f", 0, 8)).error().number, EIO) << lie.first;
  }
  for (const std::uint32_t count : {0, 9}) {
    on<wire::Write>([&](auto&) { return wire::WriteResults{.count = count}; });
    EXPECT_EQ(run(protocol.data_ops().write(me, "f", 0, test::patterned(8, 0), Stability::unstable,
                                            nullptr))
                  .error()
                  .number,
              EIO);
  }
  script[wire::Lookup::kNumber] = [](const Message&) { return Message(); };
  EXPECT_EQ(run(protocol.directory_ops().lookup(me, "d", "name")).error().number, EIO);
}

TEST_F(Version3Test, AnUndeliverableWriteGoesInlineOrFails) {
  const auto log = std::make_shared<test::RecordingLogger>();
  settings.rpc.logger = log;
  settings.transport = Transport::softrdma;
  settings.port = listen(server, Transport::softrdma);
  Protocol& protocol = mounted();
  std::size_t deliverable = 4096;
  script[wire::Write::kNumber] = [&](const Message& call) {
    const std::uint32_t count = nfs::decode<wire::WriteArguments>(call).value().count;
    // A reply with no room to go to ends in ERR_CHUNK, as a refused RDMA Read does.
    return count <= deliverable ? nfs::encode(wire::WriteResults{.count = count})
                                : Message{.stream = test::patterned(8192, 0)};
  };
  const auto write = [&](std::size_t size) {
    return run(protocol.data_ops().write(me, "f", 0, test::patterned(size, 0), Stability::unstable,
                                         nullptr));
  };
  EXPECT_EQ(write(65536)->size, 3584U);
  EXPECT_EQ(protocol.limits().write_size, 3584U);
  EXPECT_EQ(write(65536)->size, 3584U);
  EXPECT_EQ(log->records("inline_writes").size(), 1U);

  deliverable = 0;
  EXPECT_EQ(write(65536).error().number, EIO);
  EXPECT_EQ(write(1).error().number, EIO);
}

TEST_F(Version3Test, AnUndeliverableReadGoesInlineOrFails) {
  const auto log = std::make_shared<test::RecordingLogger>();
  settings.rpc.logger = log;
  settings.transport = Transport::softrdma;
  settings.port = listen(server, Transport::softrdma);
  Protocol& protocol = mounted();
  std::size_t deliverable = 4096;
  script[wire::Read::kNumber] = [&](const Message& call) {
    const std::uint32_t count = nfs::decode<wire::Read::Arguments>(call).value().count;
    return count <= deliverable
               ? nfs::encode(wire::ReadResults{.count = count, .data = test::patterned(count, 0)})
               : Message{.stream = test::patterned(65536, 0)};
  };
  const auto piece = run(protocol.data_ops().read(me, "f", 0, 8192));
  ASSERT_TRUE(piece);
  EXPECT_EQ(piece->data.size(), 3584U);
  EXPECT_EQ(protocol.limits().read_size, 3584U);
  EXPECT_EQ(protocol.limits().write_size, kMaxTransferSize);
  EXPECT_EQ(log->records("inline_reads").size(), 1U);

  deliverable = 0;
  EXPECT_EQ(run(protocol.data_ops().read(me, "f", 0, 3584)).error().number, EIO);
}

TEST_F(Version3Test, AnUndeliverableListingGoesInline) {
  settings.transport = Transport::softrdma;
  settings.port = listen(server, Transport::softrdma);
  Protocol& protocol = mounted();
  script[wire::Readdirplus::kNumber] = [](const Message& call) {
    return nfs::decode<wire::Readdirplus::Arguments>(call).value().maxcount <= 4096
               ? nfs::encode(wire::ReaddirplusResults{.eof = true})
               : Message{.stream = test::patterned(65536, 0)};
  };
  EXPECT_TRUE(run(protocol.directory_ops().list(me, "d", 0, 0, ListDetail::attributes)));
}

TEST_F(Version3Test, AnExclusiveCreateHasAVerifierAndThenGetsItsAttributes) {
  Protocol& protocol = mounted();
  std::vector<wire::Verifier> verifiers;
  wire::Sattr set;
  on<wire::Create>([&](auto& arguments) {
    EXPECT_EQ(arguments.mode, wire::CreateMode::exclusive);
    verifiers.push_back(arguments.createverf);
    return wire::CreateResults();  // With neither handle nor attributes, as a server may.
  });
  on<wire::Lookup>([](auto&) { return wire::LookupResults(); });
  on<wire::Setattr>([&](auto& arguments) {
    set = arguments.attributes;
    return wire::WccResults();
  });
  for (const char* name : {"a", "b"}) {
    EXPECT_EQ(run(protocol.directory_ops().make(me, "d", name,
                                                {.mode = S_IFREG | 0444, .exclusive = true}))
                  ->attributes.file_id,
              9U);
  }
  EXPECT_NE(verifiers.at(0), verifiers.at(1));
  EXPECT_EQ(set.mode, 0444U);
  EXPECT_EQ(set.mtime.set_it, wire::TimeHow::set_to_server_time);
}

TEST_F(Version3Test, AServerWithoutReaddirplusCanBeListed) {
  Protocol& protocol = mounted();
  on<wire::Readdirplus>([](auto&) { return wire::ReaddirplusResults{.status = Status::notsupp}; });
  on<wire::Readdir>(
      [](auto&) { return wire::ReaddirResults{.entries = {{2, "only", 1}}, .eof = true}; });
  EXPECT_EQ(
      run(protocol.directory_ops().list(me, "d", 0, 0, ListDetail::attributes))->entries.at(0).name,
      "only");
}

}  // namespace
}  // namespace rpcrdma::client
