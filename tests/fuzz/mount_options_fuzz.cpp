// The command lines of the mount and unmount helpers, with the source and the options of -o.

#include "client/options/command_line.hpp"
#include "client/options/settings.hpp"
#include "fuzz/rig/fuzz.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace mount;

void check_bounds(const Options& options) {
  const client::ConnectSettings& connect = options.connect;
  require(!connect.host.empty() && connect.path.starts_with('/'), "there is a host and a path");
  require(!connect.versions.empty(), "there is a version to try");
  for (const std::size_t size : {connect.read_size, connect.write_size}) {
    require(size >= 1024 && size <= client::kMaxTransferSize, "transfers have a possible size");
  }
  require(connect.rpc.connections >= 1 && connect.rpc.connections <= Client::kMaxConnections,
          "the connections are within their limit");
  for (const std::string& label : options.flags.labels) {
    require(split_options(label + ",suid") == std::vector<std::string_view>{label, "suid"},
            "a label reaches the kernel as one option");
  }
  for (const std::string& notice : options.notices) {
    require_printable(notice);
  }
}

/// A remount compares its options with the formatted settings, so no value may parse back as
/// further options.
void check_settings(const CommandLine& command) {
  const std::string settings = format_settings(command.options);
  const Result<Options> again = parse_options(command.source, settings, false);
  require(again && format_settings(*again) == settings,
          "the settings read back as they are spelled: " + settings);
  if (const auto kept = check_settings_unchanged(command.source, settings, command.option_list);
      !kept) {
    fail("a mount's own options change nothing: " + kept.error().message);
  }
  const std::string plain = normalize_source(command.source);
  require(normalize_source(plain) == plain, "a plain source stays as it is");
}

}  // namespace

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  for (const char* option_list : {
           "proto=rdma6,port=20049,vers=4.1,nconnect=32,remoteports=a~[::1],fallback=tcp:7",
           "tcp,v3,mountport=1,mountproto=udp,mountvers=3,nolock,softerr,timeo=5,retrans=1,bg",
           "rsize=64k,wsize=1,noac,actimeo=.5,acregmin=1,acdirmax=2,lookupcache=pos,nocto,noacl",
           "memreg=pool,membudget=8M,inodes=2000,silence=1.5,idle=9,tos=4,logfile=\"/a,b\"",
           "ro,dev,user,sync,context=\"a:b,c\",sec=krb5:sys,local_lock=flock,rdirplus=none",
           "logfile=a\"b\"c,fscontext=a,defcontext=b,rootcontext=c",
           "remoteports=192.0.2.1-192.0.2.4~[::1]-[::3],fatal_neterrors=none,max_connect=2",
           "minorversion=2,lock,retry=3,x-a=b,addr=1,write=eager,default_permissions,sloppy,odd",
       }) {
    seeds.emplace_back().text("nas:/srv//data/").text("/mnt").text("-o").text(option_list);
  }
  seeds.emplace_back().text("-sfnv").text("[fe80::1%lo]:/").text("-tnfs4").text("-N1").text("/m");
  seeds.emplace_back().text("192.0.2.1:/").text("/mnt").text("-oproto=softrdma");
  seeds.emplace_back().text("/mnt").text("-flr");
  return seeds;
}

void run(Input input) {
  std::vector<std::string_view> arguments;
  while (!input.empty()) {
    const std::string_view text = input.text();
    arguments.push_back(text.substr(0, text.find('\0')));  // As the kernel hands it over.
  }
  if (const Result<CommandLine> unmount = parse_unmount_command_line(arguments); !unmount) {
    require_printable(unmount.error().message);
  } else {
    require(unmount->unmount_flags.find_first_not_of("flnrv") == std::string::npos,
            "only known flags are handed on");
  }
  const Result<CommandLine> command = parse_command_line(arguments);
  if (!command) {
    require_printable(command.error().message);
  } else if (command->action == CommandLine::Action::mount) {
    check_bounds(command->options);
    check_settings(*command);
  }
}

}  // namespace rpcrdma::fuzz
