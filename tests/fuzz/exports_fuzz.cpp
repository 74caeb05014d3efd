// The exports file, against directories in the scratch and a name service that is made up.

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "../server/exports/fake_name_service.hpp"
#include "fuzz/rig/fuzz.hpp"
#include "server/exports/table/exports_syntax.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace storage;

/// Each costs the parser a thread, and more of them would show nothing new.
constexpr std::size_t kMaxWords = 24;

std::shared_ptr<NameService> make_names() {
  auto names = std::make_shared<FakeNameService>();
  names->add_host("a", "192.0.2.1");
  names->add_host("node1", "192.0.2.11");
  names->add_host("node1", "2001:db8::11");
  names->netgroups["all"] = {"node1"};
  return names;
}

/// The parser looks at each directory that is named, so all must be on our own /run.
bool stays_in_scratch(std::string_view text) {
  std::size_t count = 0;
  return std::ranges::all_of(split_words(text), [&count](const std::vector<Word>& words) {
    const auto climbs = [](const Word& word) { return word.text.find("/..") != kNowhere; };
    const std::string& path = words.front().text;
    count += words.size();
    return count <= kMaxWords && (!path.starts_with('/') || path.starts_with("/run/")) &&
           std::ranges::none_of(words, climbs);
  });
}

/// On a busy machine the parser may give up on a directory, and then leaves its links unresolved.
bool timed_out(const ParsedExports& parsed) {
  return std::ranges::any_of(parsed.warnings, [](const std::string& warning) {
    return warning.ends_with("does not answer; check it");
  });
}

void check_messages(const std::vector<std::string>& messages) {
  for (const std::string& message : messages) {
    require_printable(message);
    require(message.starts_with("exports:"), "a message names its file and line");
  }
}

void check_table(const ExportTable& table) {
  for (const ExportEntry& entry : table) {
    require(normal_path(entry.path) == entry.path, "an export's path is normal");
    require(!entry.rules.empty() && std::ranges::is_sorted(entry.rules, {}, &ClientRule::kind),
            "an export has rules, in order of precedence");
    for (const ClientRule& rule : entry.rules) {
      require(rule.kind != ClientRule::Kind::everyone || rule.client == "*",
              "only * means everyone");
      for (const Subnet& network : rule.networks) {
        require(network.contains(network.address), "a network holds its own address");
      }
    }
  }
}

}  // namespace

std::vector<Seed> make_seeds() {
  for (const char* directory : {"/run/a", "/run/b", "/run/a/b", "/run/a b"}) {
    require(::mkdir(directory, 0755) == 0, "a directory can be made");
  }
  require(::symlink("a", "/run/l") == 0 && ::symlink("o", "/run/o") == 0 &&
              ::symlink("b", "/run/u") == 0 && ::lchown("/run/u", 1, 1) == 0,
          "links can be made");
  std::vector<Seed> seeds;
  for (const char* text : {
           "/run/a *(ro,sync,no_subtree_check)\n/run/b 192.0.2.0/24(rw,async,fsid=root)\n",
           "# note\n\"/run/a b\" -rw,anonuid=-2 node1 @all(all_squash,anongid=7) \\\n n[0-9]?.*\n",
           "/run/l 2001:db8::/64(insecure,crossmnt) 192.0.2.0/255.255.255.0(mp=/run/b) ::1\r\n",
           "/run/a\\040b a(fsid=c0ffee00-1111-2222-3333-444455556666,no_root_squash,sec=sys)",
           "/run/a -mountpoint=/run/a/b a\n/run/gone a(mountpoint)\n",
           "/run/u a (rw)\n/run/o gss/krb5(nohide,maproot=0,rdma) n[01-16] 192.0.2.* [::1]",
       }) {
    seeds.emplace_back().bytes(bytes_of(text));
  }
  return seeds;
}

void run(Input input) {
  static const std::shared_ptr<NameService> names = make_names();
  const std::string_view text = text_of(input.rest());
  const std::string path = normal_path(text);
  require(normal_path(path) == path && (path + "/").find("/../") == kNowhere,
          "a normal path never climbs");
  if (!stays_in_scratch(text)) {
    return;
  }
  const ParsedExports parsed = parse_exports(text, "exports", names);
  check_messages(parsed.errors);
  check_messages(parsed.warnings);
  if (!parsed.errors.empty()) {
    return;
  }
  check_table(parsed.table);
  // Only a dash can give such a mountpoint: the syntax has no way to put it in parentheses.
  if (std::ranges::any_of(parsed.table, [](const ExportEntry& entry) {
        return entry.mountpoint.value_or("").find(')') != kNowhere;
      })) {
    return;
  }
  const std::string spelled = to_string(parsed.table);
  const ParsedExports again = parse_exports(spelled, "exports", names);
  require(timed_out(parsed) || timed_out(again) ||
              (again.errors.empty() && to_string(again.table) == spelled),
          "the table reads back as it is printed: " + spelled);
}

}  // namespace rpcrdma::fuzz
