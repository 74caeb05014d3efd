#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <random>
#include <regex>

#include "client/fuse/kernel/process_state.hpp"
#include "client/options/command_line.hpp"
#include "client/options/retry.hpp"
#include "client/options/settings.hpp"

namespace rpcrdma::mount {
namespace {

using namespace std::chrono_literals;

Options parsed(std::string_view option_list) {
  return *parse_options("nas:/data", option_list, false);
}

template <typename Value>
testing::AssertionResult refused(const Result<Value>& result, std::string_view with) {
  if (result) {
    return testing::AssertionFailure() << "accepted";
  }
  const std::string& message = result.error().message;
  const bool good =
      message.find(with) != std::string::npos && message.find('\n') == std::string::npos;
  return testing::AssertionResult(good) << message;
}

Result<CommandLine> command(const std::vector<std::string_view>& arguments) {
  return parse_command_line(arguments);
}

TEST(MountOptions, DefaultsAreThoseOfNfs) {
  const Options options =
      parsed("defaults,rw,_netdev,nofail,x-systemd.automount,nolock,intr,vers=3,sec=sys");
  EXPECT_FALSE(options.connect.transport);
  EXPECT_FALSE(options.connect.rpc.max_retries);
  EXPECT_TRUE(options.connect.rpc.reserved_port);
  EXPECT_EQ(options.connect.rpc.reply_timeout, 60s);
  EXPECT_EQ(options.connect.write_size, 1U << 20);
}

TEST(MountOptions, TheLaterOptionWins) {
  EXPECT_EQ(parsed("tcp,proto=rdma").connect.transport, Transport::rdma);
  EXPECT_FALSE(parsed("rdma,proto=auto").connect.transport);
  EXPECT_EQ(parsed("proto=rdma6").connect.rpc.family, AddressFamily::ipv6);
  EXPECT_FALSE(parsed("soft,retrans=3,hard").connect.rpc.max_retries);
  EXPECT_FALSE(parsed("user").flags.exec);
  EXPECT_TRUE(parsed("user,exec").flags.exec);
}

TEST(MountOptions, ValuesHaveTheirUnits) {
  const Options soft = parsed("retrans=3,softerr,timeo=30");
  EXPECT_EQ(soft.connect.rpc.reply_timeout, 3s);
  EXPECT_EQ(soft.connect.rpc.max_retries, 3U);
  EXPECT_EQ(soft.connect.timeout_error, ETIMEDOUT);
  EXPECT_EQ(parsed("rsize=100000").connect.read_size, 99328U);
  EXPECT_EQ(parsed("rsize=512").connect.read_size, 4096U);
  EXPECT_EQ(parsed("wsize=4194304").connect.write_size, 1U << 20);
  EXPECT_EQ(parsed("silence=0.5").connect.rpc.silence_timeout, 500ms);
  EXPECT_EQ(parsed("membudget=8M").connect.rpc.memory_budget, 8U << 20);
  EXPECT_EQ(parsed("actimeo=600").cache.directories.min, 600s);
  EXPECT_TRUE(parsed("noac").flags.synchronous);
  EXPECT_FALSE(parsed("actimeo=0").flags.synchronous);
  EXPECT_EQ(parsed("logfile=\"/a,b\",ro").log_file, "/a,b");
}

TEST(MountOptions, ABadOptionIsRefusedByName) {
  for (const char* option : {"prot=20049",
                             "port=65536",
                             "port=-1",
                             "port",
                             "hard=1",
                             "proto=udp",
                             "udp",
                             "vers=4.0",
                             "vers=2",
                             "v4.0",
                             "minorversion=0",
                             "vers=4.",
                             "remoteports=",
                             "remoteports=a~",
                             "remoteports=192.0.2.4-192.0.2.1",
                             "remoteports=192.0.2.1-::1",
                             "fatal_neterrors=some",
                             "remoteports=nas:2049",
                             "fallback=udp",
                             "fallback=tcp:0",
                             "sec=krb5",
                             "timeo=0",
                             "tos=256",
                             "memreg=frwr",
                             "membudget=1K",
                             "silence=0",
                             "logfile=",
                             "logfile=a\",suid,\"b",
                             "retry=-1",
                             "nconnect=0",
                             "lookupcache=some",
                             "write=later",
                             "rdirplus=often",
                             "local_lock=both",
                             "inodes=1",
                             "copy_threads=65",
                             "context=",
                             "xprtsec=tls",
                             "context=\"a"}) {
    EXPECT_TRUE(refused(parse_options("nas:/data", fmt::format("ro,{}", option), false),
                        fmt::format("'{}'", option)))
        << option;
  }
  EXPECT_TRUE(refused(parse_options("nas:/data", "a\nb", false), "a\\x0"));
}

TEST(MountOptions, LinesOfOtherClientsLoad) {
  EXPECT_EQ(parsed("remoteports=192.0.2.255-192.0.3.1~nas-a").connect.rpc.hosts,
            (std::vector<std::string>{"192.0.2.255", "192.0.3.0", "192.0.3.1", "nas-a"}));
  EXPECT_EQ(parsed("remoteports=[::1]-[ffff::]").connect.rpc.hosts.size(), Client::kMaxConnections);
  EXPECT_TRUE(parsed("fatal_neterrors=none,max_connect=4,trunkdiscovery").notices.empty());
  EXPECT_EQ(parse_options("nas:srv/data", "", false)->connect.path, "/srv/data");
}

// The system tests of fstab show that mount(8) passes such a refusal on, with exit code 1.
TEST(MountOptions, ARefusedFstabLineSaysWhy) {
  struct Case {
    const char* source;
    const char* options;
    const char* message;  // A regular expression.
  };
  const Case cases[] = {
      {"nas:/data", "vers=4.0,rdma", "'vers=4.0': .*this client has no"},
      {"nas:/data", "minorversion=0", "'minorversion=0': .*this client has no"},
      {"nas:/data", "v4.0,sloppy", "'v4.0': .*this client has no"},
      {"nas:/data", "remoteports=127.0.0.2-127.0.0.1,sloppy", "'remoteports=.*ranges such as"},
      {"nas:/data", "udp", "UDP is not supported"},
      {"nas:/data", "vers=3,lock", "'lock': .*no locks between nodes"},
      {"nas:/data", "tcp,prot=20049", "'prot=20049': unknown.*did you mean 'proto'"},
      {"nas:/data",
       "rw,relatime,vers=3,rsize=65536,namlen=255,hard,proto=softrdma,port=20049,timeo=600,"
       "retrans=2,sec=sys,mountaddr=127.0.0.1,mountvers=3,mountport=20048,mountproto=udp,"
       "clientaddr=127.0.0.1,local_lock=none,addr=127.0.0.1,sec=krb5",
       "'sec=krb5': use sys"},
      {"[fe80::10]:/data", "proto=tcp6", "needs its interface"},
      {"::1:/data", "proto=tcp6", "in brackets"},
      {"127.0.0.1:/data", "proto=rdma6", "rdma6 means IPv6"},
  };
  for (const auto& [source, options, message] : cases) {
    const Result<CommandLine> line = command({source, "/mnt", "-o", options});
    ASSERT_FALSE(line) << options;
    EXPECT_TRUE(std::regex_search(line.error().message, std::regex(message)))
        << line.error().message;
  }
}

TEST(MountOptions, AnFstabLineGivesItsSettings) {
  const std::pair<const char*, const char*> cases[] = {
      {"rw,hard,intr,rsize=1048576,wsize=1048576,timeo=600,retrans=2",
       "rsize=1048576,wsize=1048576,hard,timeo=600"},
      {"rsize=100000,wsize=4194304", "rsize=99328,wsize=1048576"},
      {"rsize=512,wsize=1M", "rsize=4096,wsize=1048576"},
  };
  for (const auto& [options, expected] : cases) {
    const std::string settings = format_settings(parsed(options));
    EXPECT_NE(settings.find(expected), std::string::npos) << settings;
  }
}

TEST(MountOptions, DevicesNeedTheKernelsChecks) {
  EXPECT_TRUE(parsed("allow_devices").flags.devices);
  EXPECT_TRUE(refused(parse_options("nas:/data", "dev,nodefault_permissions", false), "device"));
}

std::string versions_for(std::string_view option_list) {
  std::string names;
  for (const client::NfsVersion version : parsed(option_list).connect.versions) {
    names += fmt::format("{} ", to_string(version));
  }
  return names;
}

TEST(MountOptions, VersionsAreTriedNewestFirstUnlessOneIsNamed) {
  EXPECT_EQ(versions_for(""), "4.2 4.1 3 ");
  EXPECT_EQ(versions_for("nfsvers=4"), "4.2 4.1 ");
  EXPECT_EQ(versions_for("lock"), "4.2 4.1 ");
  EXPECT_EQ(versions_for("vers=4,minorversion=1"), "4.1 ");
  EXPECT_EQ(versions_for("minorversion=1,vers=4"), "4.1 ");
  EXPECT_EQ(versions_for("vers=3,v4.2,mountproto=tcp"), "4.2 ");
  EXPECT_EQ(versions_for("vers=4.2,v3"), "3 ");
  EXPECT_EQ(versions_for("mountproto=tcp"), "3 ");
  EXPECT_TRUE(refused(parse_options("nas:/data", "vers=3,minorversion=1", false), "vers=4"));
  EXPECT_TRUE(refused(parse_options("nas:/data", "vers=3,lock", false), "'lock'"));
}

TEST(MountOptions, LockAndNolockOverrideLocalLock) {
  const auto at_server = [](std::string_view option_list) {
    const ServerLocks locks = parsed(option_list).locks;
    return fmt::format("{}{}", locks.flock ? "flock" : "", locks.posix ? "posix" : "");
  };
  EXPECT_EQ(at_server(""), "flockposix");
  EXPECT_EQ(at_server("local_lock=flock"), "posix");
  EXPECT_EQ(at_server("local_lock=posix"), "flock");
  EXPECT_EQ(at_server("nolock,local_lock=none"), "");
  EXPECT_EQ(at_server("lock,local_lock=all"), "flockposix");
}

TEST(MountOptions, VersionThreeHasLocalLocksOnlyIfAsked) {
  const std::string settings = format_settings(parsed("vers=3"));
  EXPECT_TRUE(parsed(settings).locks.flock && parsed(settings).locks.posix) << settings;
  EXPECT_TRUE(refused(check_settings_unchanged("nas:/data", settings, "nolock"), "'nolock'"));
}

TEST(MountOptions, TheLastWritePolicyWins) {
  EXPECT_FALSE(parsed("").wait_for_writes);
  EXPECT_TRUE(parsed("write=eager,write=wait").wait_for_writes);
  EXPECT_FALSE(parsed("write=wait,write=lazy").wait_for_writes);
}

TEST(MountOptions, MultipathOptionsReachTheRpcClient) {
  const Options options =
      parsed("nconnect=24,remoteports=nas-a~[2001:db8::1]~192.0.2.1,fallback=tcp");
  EXPECT_EQ(options.connect.rpc.connections, 16U);
  EXPECT_EQ(options.notices.size(), 1U);
  EXPECT_EQ(options.connect.rpc.hosts,
            (std::vector<std::string>{"nas-a", "2001:db8::1", "192.0.2.1"}));
  EXPECT_EQ(options.connect.rpc.fallback_port, 2049);
  EXPECT_FALSE(parsed("fallback=tcp:2050,fallback=none").connect.rpc.fallback_port);
}

TEST(MountOptions, SloppySkipsOnlyWhatIsUnknown) {
  EXPECT_TRUE(parse_options("nas:/data", "prot=1", true));
  EXPECT_TRUE(parse_options("nas:/data", "prot=1,sloppy", false));
  EXPECT_FALSE(parse_options("nas:/data", "sec=krb5", true));
  EXPECT_FALSE(parse_options("nas:/data", "xprtsec=tls", true));
}

TEST(MountOptions, SourcesAreHostAndPath) {
  const Options options = *parse_options("[fe80::10%ib0]:/My Data:/x", "", false);
  EXPECT_EQ(options.connect.host, "fe80::10%ib0");
  EXPECT_EQ(options.connect.path, "/My Data:/x");
  EXPECT_TRUE(refused(parse_options("2001:db8::1:/data", "", false), "brackets"));
  EXPECT_TRUE(refused(parse_options("nas:2049:/data", "", false), "port="));
  EXPECT_TRUE(refused(parse_options("rdma://nas/data", "", false), "proto="));
  EXPECT_TRUE(refused(parse_options("/data", "", false), "HOST:/EXPORT"));
  EXPECT_EQ(normalize_source("nas://srv//data/"), "nas:/srv/data");
  EXPECT_EQ(normalize_source("nas://"), "nas:/");
}

TEST(MountCommandLine, TakesWhatMountPasses) {
  const CommandLine line =
      *command({"nas:/data", "/mnt", "-sfn", "-o", "ro,odd", "-votcp", "-t", "rpcrdma"});
  EXPECT_EQ(line.mount_point, "/mnt");
  EXPECT_TRUE(line.fake && line.verbose && line.options.flags.read_only);
  EXPECT_EQ(line.options.connect.transport, Transport::tcp);
  EXPECT_EQ(command({"--help"})->action, CommandLine::Action::help);
  EXPECT_TRUE(refused(command({"nas:/data"}), "directory"));
  EXPECT_TRUE(refused(command({"nas:/data", "/mnt", "-o"}), "needs a value"));
  EXPECT_TRUE(refused(command({"nas:/data", "/mnt", "-x"}), "'-x'"));
}

TEST(MountCommandLine, ANamespaceIsAProcessOrAFile) {
  EXPECT_EQ(command({"nas:/data", "/mnt", "-N", "42"})->mount_namespace, "/proc/42/ns/mnt");
  EXPECT_EQ(command({"nas:/data", "/mnt", "-N/proc/1/fd/4"})->mount_namespace, "/proc/1/fd/4");
  EXPECT_EQ(command({"nas:/data", "/mnt", "-t", "nfs4"})->options.connect.versions,
            parsed("vers=4").connect.versions);
}

TEST(MountCommandLine, TakesWhatUmountPasses) {
  const std::vector<std::string_view> arguments{"/mnt", "-n", "-l", "-t", "fuse.rpcrdma"};
  const CommandLine line = *parse_unmount_command_line(arguments);
  EXPECT_EQ(line.mount_point, "/mnt");
  EXPECT_EQ(line.unmount_flags, "nl");
  EXPECT_TRUE(refused(parse_unmount_command_line({}), "directory"));
}

TEST(MountOptions, CacheOptionsReachTheCache) {
  const client::CacheSettings cache = parsed("lookupcache=pos,nordirplus,noacl,inodes=2000").cache;
  EXPECT_EQ(cache.lookups, client::LookupCache::positive);
  EXPECT_FALSE(cache.list_with_attributes || cache.acls);
  EXPECT_EQ(cache.max_inodes, 2000U);
  EXPECT_FALSE(parsed("rdirplus=none").cache.list_with_attributes);
  EXPECT_EQ(format_settings(parsed("nordirplus,rdirplus=force,softreval,fsc=tag,write=eager")),
            format_settings(parsed("")));
  EXPECT_EQ(format_settings(parsed("noac,ac,noacl,acl,nordirplus,rdirplus,nolock,lock,vers=4")),
            format_settings(parsed("vers=4")));
}

TEST(MountOptions, ALabelKeepsItsCommas) {
  EXPECT_EQ(parsed("context=old,context=\"u:r:t:s0:c1,c2\",ro").flags.labels,
            std::vector<std::string>{"context=\"u:r:t:s0:c1,c2\""});
  EXPECT_TRUE(refused(parse_options("nas:/data", "context=a\",suid,\"b", false), "label"));
}

TEST(MountOptions, AMountByItsOwnerHasNoSetIdOrDevicesUnlessTheyFollow) {
  for (const std::string option : {"owner", "group"}) {
    const auto closed = parsed("suid,dev," + option).flags;
    EXPECT_FALSE(closed.suid || closed.devices) << option;
    const auto open = parsed(option + ",suid,dev").flags;
    EXPECT_TRUE(open.suid && open.devices) << option;
  }
}

TEST(MountOptions, AMountPortForUdpIsNotUsedForTcp) {
  EXPECT_EQ(parsed("mountport=20048,mountproto=tcp").connect.mount_port, 20048);
  EXPECT_FALSE(parsed("mountport=20048,mountproto=udp").connect.mount_port);
}

TEST(MountSettings, ParseBackAsTheyWereFormatted) {
  constexpr std::array kOptions{"rdma6",
                                "vers=3",
                                "vers=4",
                                "v4.1",
                                "nolock",
                                "local_lock=flock",
                                "local_lock=posix",
                                "write=wait",
                                "nconnect=4",
                                "remoteports=a~[2001:db8::1]",
                                "fallback=tcp",
                                "fallback=tcp:2050",
                                "tcp",
                                "proto=softrdma",
                                "port=2050",
                                "mountport=9",
                                "rsize=5000",
                                "wsize=64K",
                                "soft",
                                "softerr",
                                "hard",
                                "timeo=7",
                                "retrans=0",
                                "noresvport",
                                "memreg=pool",
                                "membudget=3M",
                                "silence=0.25",
                                "idle=100",
                                "tos=0",
                                "norelaxed_ordering",
                                "actimeo=10",
                                "acdirmax=0.001",
                                "noac",
                                "nocto",
                                "lookupcache=none",
                                "nordirplus",
                                "noacl",
                                "inodes=5000",
                                "copy_threads=0",
                                "sync",
                                "dev",
                                "context=\"a,b\"",
                                "logfile=\"/a,b\""};
  for (const std::string_view option : kOptions) {
    const bool changes = option != "hard" && option != "retrans=0";
    EXPECT_EQ(format_settings(parsed(option)) != format_settings(parsed("")), changes) << option;
  }
  EXPECT_TRUE(format_settings(parsed("nodefault_permissions")).ends_with(",nodefault_permissions"));
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string option_list;
    for (int count = 0; count < 8; ++count) {
      option_list += fmt::format(",{}", kOptions[random() % kOptions.size()]);
    }
    const std::string settings = format_settings(parsed(option_list));
    ASSERT_EQ(format_settings(parsed(settings)), settings) << option_list;
    ASSERT_TRUE(check_settings_unchanged("nas:/data", settings, option_list + ",remount,ro"))
        << option_list;
  }
}

TEST(MountSettings, ARemountNamesTheOptionThatItCannotChange) {
  const std::string settings = format_settings(parsed("rdma,soft"));
  EXPECT_TRUE(check_settings_unchanged("nas:/data", settings, "ro,noexec,tcp,rdma,port=20049"));
  EXPECT_TRUE(refused(check_settings_unchanged("nas:/data", settings, "rdma,hard,ro"), "'hard'"));
  EXPECT_TRUE(refused(check_settings_unchanged("nas:/data", settings, "rdma,tcp"), "'tcp'"));
  const std::string agreed = format_settings(parsed("vers=4.1"));
  EXPECT_TRUE(check_settings_unchanged("nas:/data", agreed, "vers=4,lock"));
  EXPECT_TRUE(refused(check_settings_unchanged("nas:/data", agreed, "nolock"), "'nolock'"));
}

TEST(MountRetry, OnlyTransientErrorsAreRetried) {
  const auto retried = [](std::string_view option_list, ErrorCode code, int number) {
    return retry_pause(parsed(option_list).retry, {code, number}, 0s).has_value();
  };
  EXPECT_TRUE(retried("", ErrorCode::unreachable, ECONNREFUSED));
  EXPECT_TRUE(retried("", ErrorCode::timed_out, ETIMEDOUT));
  EXPECT_FALSE(retried("bg", ErrorCode::denied, EACCES));
  EXPECT_FALSE(retried("bg", ErrorCode::unreachable, ENOMEM));
  for (const std::string_view option_list : {"", "bg", "_netdev", "retry=1"}) {
    EXPECT_EQ(retried(option_list, ErrorCode::no_device, ENODEV), !option_list.empty())
        << option_list;
    EXPECT_EQ(retried(option_list, ErrorCode::unreachable, client::kUnresolvedName),
              !option_list.empty());
  }
}

TEST(MountRetry, TheLimitIsInMinutes) {
  const auto pause = [](std::string_view option_list, Duration elapsed) {
    return retry_pause(parsed(option_list).retry, {ErrorCode::unreachable, ETIMEDOUT}, elapsed);
  };
  EXPECT_EQ(pause("", 0s), 1s);
  EXPECT_EQ(pause("", 118s), 2s);
  EXPECT_FALSE(pause("", 2min));
  EXPECT_FALSE(pause("fg,retry=0", 0s));
  EXPECT_TRUE(pause("bg,retry=5", 299s));
  EXPECT_FALSE(pause("bg,retry=5", 5min));
  EXPECT_EQ(pause("bg", 9000min), 1min);
  EXPECT_FALSE(pause("bg", 10000min));
}

ProcessState state_with(int pending, int blocked, bool has_memory = true, int ignored = 0) {
  const auto mask = [](int signal) { return signal == 0 ? 0 : 1ULL << (signal - 1); };
  return parse_process_state(fmt::format(
      "Name:\tcp\n{}SigPnd:\t{:016x}\nShdPnd:\t{:016x}\nSigBlk:\t{:016x}\nSigIgn:\t{:016x}\n",
      has_memory ? "VmSize:\t4 kB\n" : "", 0, mask(pending), mask(blocked), mask(ignored)));
}

TEST(ProcessState, TellsHarmlessSignalsFromOthers) {
  EXPECT_EQ(state_with(SIGCHLD, 0), ProcessState::waiting);
  EXPECT_EQ(state_with(SIGURG, 0), ProcessState::waiting);
  EXPECT_EQ(state_with(SIGINT, SIGINT), ProcessState::waiting);
  EXPECT_EQ(state_with(SIGQUIT, 0), ProcessState::killed) << "it is about to dump core";
  EXPECT_EQ(state_with(SIGKILL, 0), ProcessState::killed);
  EXPECT_EQ(state_with(SIGTERM, 0, false), ProcessState::killed);
  EXPECT_EQ(state_with(0, 0, false), ProcessState::exiting);
  EXPECT_EQ(state_with(0, 0, false, SIGKILL), ProcessState::waiting) << "a kernel thread";
  EXPECT_EQ(read_process_state(::gettid()), ProcessState::waiting);
  EXPECT_EQ(read_process_state(0), ProcessState::unknown);
}

TEST(ProcessState, ASignalThatIsHandledOrTracedIsNotFatal) {
  const std::string with_sigterm = "Name:\tcp\nVmSize:\t4 kB\nShdPnd:\t4000\n";
  EXPECT_EQ(parse_process_state(with_sigterm + "SigCgt:\t4000\n"), ProcessState::waiting);
  EXPECT_EQ(parse_process_state(with_sigterm + "TracerPid:\t7\n"), ProcessState::waiting);
}

TEST(ProcessState, OnlyDeathEndsAWait) {
  EXPECT_TRUE(should_interrupt({ProcessState::killed, false, 0s, 0s}));
  EXPECT_FALSE(should_interrupt({ProcessState::waiting, true, 1h, 1h}));
  EXPECT_FALSE(should_interrupt({ProcessState::exiting, false, 1h, 1s}));
  EXPECT_TRUE(should_interrupt({ProcessState::exiting, false, 1h, 1h}));
  EXPECT_FALSE(should_interrupt({ProcessState::unknown, false, 1h, 1h}));
  EXPECT_FALSE(should_interrupt({ProcessState::unknown, true, 100s, 100s}));
  EXPECT_FALSE(should_interrupt({ProcessState::unknown, true, 1h, 1s}));
  EXPECT_TRUE(should_interrupt({ProcessState::unknown, true, 1h, 1h})) << "it may have been killed";
  EXPECT_FALSE(should_interrupt({ProcessState::waiting, true, 5s, 5s, true})) << "a slow lock";
  EXPECT_TRUE(should_interrupt({ProcessState::waiting, true, 1min, 0s, true})) << "a lock's alarm";
}

TEST(MountOptions, RelaxedOrderingIsOnUnlessRefused) {
  const auto is_relaxed = [](std::string_view text) {
    return parsed(text).connect.rpc.relaxed_ordering;
  };
  EXPECT_TRUE(is_relaxed("rw"));
  EXPECT_FALSE(is_relaxed("norelaxed_ordering"));
  EXPECT_TRUE(is_relaxed("norelaxed_ordering,relaxed_ordering"));
}

}  // namespace
}  // namespace rpcrdma::mount
