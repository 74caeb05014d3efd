// Turns the words of an exports file into a table, and goes on after an error to find the rest.

#include <fcntl.h>
#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "server/exports/table/bounded_wait.hpp"
#include "server/exports/table/export_path.hpp"
#include "server/exports/table/exports_syntax.hpp"
#include "server/vfs/inode.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kMaxExportsSize = std::size_t{16} << 20;

bool is_bare_client(const Word& word) {
  return !word.text.starts_with('-') && word.text.find('(') == kNowhere;
}

/// Whether a word is in a run of bare clients that ends in one with options.
bool seems_to_share_options(const std::vector<Word>& words, std::size_t at) {
  const auto rest = std::span(words).subspan(at);
  const auto end = std::ranges::find_if_not(rest, is_bare_client);
  return end != rest.begin() && end != rest.end() && end->text.find_first_of("-(") != 0;
}

/// Whether `earlier` surely takes every client that `later` names.
bool shadows(const ClientRule& earlier, const ClientRule& later) {
  if (earlier.kind != later.kind) {
    return false;
  }
  if (later.networks.empty()) {
    return earlier.client == later.client ||
           (later.kind == ClientRule::Kind::pattern &&
            earlier.client.find_first_of("?[") == kNowhere &&
            ::fnmatch(earlier.client.c_str(), later.client.c_str(), FNM_CASEFOLD) == 0);
  }
  return std::ranges::all_of(later.networks, [&](const Subnet& in) {
    return std::ranges::any_of(earlier.networks, [&](const Subnet& out) {
      return out.prefix_length <= in.prefix_length && out.contains(in.address);
    });
  });
}

/// Whether a pattern has something like a scheduler's `[01-16]`.
bool has_number_range(std::string_view pattern) {
  const std::size_t open = pattern.find('[');
  if (open == kNowhere) {
    return false;
  }
  const std::string_view inside = pattern.substr(open + 1, pattern.find(']', open) - open - 1);
  return inside.size() > 3 && std::ranges::count(inside, '-') == 1 &&
         inside.find_first_not_of("0123456789-") == kNowhere;
}

struct DirectoryInfo : ResolvedPath {
  bool longer_name_exists = false;  ///< With a space and the next word.
};

DirectoryInfo look_at_directory(const std::string& written, const std::string& next_word) {
  std::error_code error;
  return {resolve_export_path(written),
          !next_word.empty() && std::filesystem::is_directory(written + " " + next_word, error)};
}

class Parser {
 public:
  explicit Parser(std::shared_ptr<NameService> names, LoadOptions load_options = {})
      : names_(std::move(names)), load_options_(std::move(load_options)) {}

  void add_text(std::string_view text, std::string_view file_name) {
    file_name_ = file_name;
    for (const std::vector<Word>& words : split_words(text)) {
      add_line(words);
    }
  }

  void add_file(const std::filesystem::path& file, std::string_view remedy) {
    if (const auto text = read_whole_file(AT_FDCWD, file.c_str(), kMaxExportsSize)) {
      add_text(*text, file.string());
    } else {
      fail_to_read(file, text.error().number, remedy);
    }
  }

  void add_directory(const std::filesystem::path& directory) {
    std::error_code error;
    std::set<std::filesystem::path> files;
    for (std::filesystem::directory_iterator at(directory, error), end; !error && at != end;
         at.increment(error)) {
      const std::string name = at->path().filename();
      if (name.ends_with(".exports") && !name.starts_with('.')) {
        files.insert(at->path());
      }
    }
    if (error && error.value() != ENOENT && error.value() != ENOTDIR) {
      fail_to_read(directory, error.value(), "make it readable, or remove it");
    }
    for (const std::filesystem::path& file : files) {
      add_file(file, "make it readable, or remove it");
    }
  }

  ParsedExports finish() {
    for (ExportEntry& entry : parsed_.table) {
      std::ranges::stable_sort(entry.rules, {}, &ClientRule::kind);
      if (!entry.mountpoint) {
        entry.mountpoint = absent_mount_of(entry.path);
      }
    }
    return std::move(parsed_);
  }

 private:
  void add_line(const std::vector<Word>& words) {
    if (const auto bad = std::ranges::find_if(words, [](auto& w) { return !w.problem.empty(); });
        bad != words.end()) {
      return fail(*bad, bad->problem);
    }
    if (!words[0].text.starts_with('/')) {
      return fail(words[0], fmt::format("'{}' is not an absolute path; begin the line with the "
                                        "directory, or end the line before it with a backslash",
                                        words[0].text));
    }
    const DirectoryInfo directory = find_directory(words);
    ExportEntry& entry = export_of(directory.path, words[0].text);
    add_clients(words, entry);
    check_directory(words[0], directory, entry);
  }

  void check_directory(const Word& word, const DirectoryInfo& directory, ExportEntry& entry) {
    const auto absent = entry.mountpoint ? std::nullopt : absent_mount_of(entry.path);
    if (absent) {
      warn(word, fmt::format(
                     "{} waits for {}, which is in /etc/fstab; mount that, or take it out of there",
                     word.text, *absent));
    }
    // A directory that waits for a mount may come with it.
    const bool is_awaited = directory.error == ENOENT && (entry.mountpoint || absent);
    if (directory.ends_at_foreign_link) {
      fail(word, fmt::format("cannot export {}: {} is another user's symlink, who could point it "
                             "anywhere; export the directory by its real path",
                             word.text, directory.path));
    } else if (is_file_system_fault(directory.error)) {
      warn(word, fmt::format("the file system of {} fails: {}; check it", word.text,
                             describe_errno(directory.error)));
    } else if (directory.error != 0 && !is_awaited) {
      entry.is_missing = load_options_.unattended;
      note_gone(word, fmt::format("cannot export {}: {}; create the directory, or correct the path",
                                  word.text, describe_errno(directory.error)));
    }
  }

  /// Returns the innermost absent mount, since that can be mounted only after those above it.
  std::optional<std::string> absent_mount_of(const std::string& path) const {
    std::optional<std::string> found;
    for (const std::string& mount : load_options_.absent_mounts) {
      if ((path + "/").starts_with(mount + "/") && (!found || mount.size() > found->size())) {
        found = mount;
      }
    }
    return found;
  }

  /// Reports a host or directory that is missing, but may have existed when the line was written.
  void note_gone(const Word& word, std::string_view message) {
    if (load_options_.unattended) {
      warn(word, message);
    } else {
      fail(word, message);
    }
  }

  void fail_to_read(const std::filesystem::path& path, int number, std::string_view remedy) {
    parsed_.errors.push_back(printable(fmt::format("cannot read the exports file {}: {}; {}",
                                                   path.string(), describe_errno(number), remedy)));
  }

  std::string origin(const Word& word) const { return fmt::format("{}:{}", file_name_, word.line); }

  void fail(const Word& word, std::string_view message) {
    parsed_.errors.push_back(printable(fmt::format("{}: {}", origin(word), message)));
  }

  void warn(const Word& word, std::string_view message) {
    parsed_.warnings.push_back(printable(fmt::format("{}: {}", origin(word), message)));
  }

  DirectoryInfo find_directory(const std::vector<Word>& words) {
    const std::string& written = words[0].text;
    const std::string next = words.size() > 1 && is_bare_client(words[1]) ? words[1].text : "";
    auto facts =
        unless_stuck(normal_path(written), [=] { return look_at_directory(written, next); });
    if (!facts) {
      warn(words[0], fmt::format("the file system of {} does not answer; check it", written));
      return {{.path = normal_path(written)}};
    }
    if (facts->longer_name_exists) {
      warn(words[0], fmt::format("'{1}' is read as a client; to export \"{0} {1}\", quote it",
                                 written, next));
    }
    return std::move(*facts);
  }

  ExportEntry& export_of(const std::string& path, const std::string& written) {
    auto entry = std::ranges::find(parsed_.table, path, &ExportEntry::path);
    if (entry == parsed_.table.end()) {
      entry = parsed_.table.insert(entry, ExportEntry{.path = path});
    }
    if (std::string alias = normal_path(written); alias != path) {
      entry->aliases.push_back(std::move(alias));
    }
    return *entry;
  }

  void add_clients(const std::vector<Word>& words, ExportEntry& entry) {
    OptionList defaults;
    bool has_defaults = false;
    bool has_client = false;
    for (std::size_t at = 1; at < words.size(); ++at) {
      const Word& word = words[at];
      if (word.text.starts_with('-')) {
        apply(word, word.text.substr(1), defaults);
        has_defaults = true;
        continue;
      }
      has_client = true;
      if (word.text.starts_with('(')) {
        const bool detached = at > 1 && is_bare_client(words[at - 1]);
        fail(word, fmt::format("options with no client before them would apply to everyone; {}{}",
                               detached ? "remove the space: " + words[at - 1].text
                                        : "name a client, or say so with *",
                               word.text));
      } else if (word.text.find('(') != kNowhere && word.text.find(')') == kNowhere) {
        return fail(word, fmt::format("the options in '{}' are not closed; end them with ')' and "
                                      "put no space inside",
                                      word.text));
      } else {
        add_client(word, defaults, entry);
      }
      if (!has_defaults && seems_to_share_options(words, at)) {
        warn(word, fmt::format("'{}' gets the default options (read-only), since options belong "
                               "only to the client that they touch",
                               word.text));
      }
    }
    if (!has_client) {
      fail(words[0], "no client is named; add one, or *(ro) for everyone");
    }
  }

  void apply(const Word& word, std::string_view options, OptionList& list) {
    for (const std::string& problem : list.apply(options)) {
      fail(word, problem);
    }
  }

  void add_client(const Word& word, OptionList list, ExportEntry& entry) {
    const std::size_t open = word.text.find('(');
    const std::size_t close = word.text.find(')');
    if (close != kNowhere && (open == kNowhere || close != word.text.size() - 1)) {
      return fail(word, fmt::format("'{}' is not client(options); separate clients with spaces",
                                    word.text));
    }
    if (open != kNowhere) {
      apply(word, word.text.substr(open + 1, close - open - 1), list);
    }
    if (list.fsid) {
      set_fsid(word, *list.fsid, entry);
    }
    if (list.mountpoint) {
      set_mountpoint(word, list.mountpoint->empty() ? entry.path : normal_path(*list.mountpoint),
                     entry);
    }
    auto rule = parse_client(word.text.substr(0, open));
    if (!rule) {
      return fail(word, rule.error().message);
    }
    if (rule->kind == ClientRule::Kind::host && rule->networks.empty()) {
      resolve_host(word, *rule);
    } else if (rule->kind == ClientRule::Kind::netgroup) {
      check_netgroup(word, rule->client.substr(1));
    } else if (rule->kind == ClientRule::Kind::pattern && has_number_range(rule->client)) {
      warn(word, fmt::format("the brackets in '{}' match one character, not a range of numbers; "
                             "write one pair for each digit, as in node[0-1][0-9]",
                             rule->client));
    }
    rule->options = list.options;
    rule->fsid = list.fsid;
    rule->origin = origin(word);
    const auto earlier =
        std::ranges::find_if(entry.rules, [&](auto& other) { return shadows(other, *rule); });
    if (earlier != entry.rules.end()) {
      warn(word, fmt::format("'{}' never applies, since '{}' at {} comes first; swap or merge them",
                             rule->client, earlier->client, earlier->origin));
    }
    entry.rules.push_back(std::move(*rule));
  }

  void resolve_host(const Word& word, ClientRule& rule) {
    const auto answer = unless_stuck(
        "hosts", [names = names_, host = rule.client] { return names->addresses_of(host); });
    if (!answer || !*answer) {
      return warn(word, fmt::format("cannot look up '{}' just now, and clients that it might be "
                                    "must wait for that; check DNS, or give its address",
                                    rule.client));
    }
    std::ranges::transform(**answer, std::back_inserter(rule.networks), Subnet::of_host);
    if (rule.networks.empty()) {
      note_gone(word, fmt::format("cannot resolve host '{}'; correct the name, or give its address",
                                  rule.client));
    }
  }

  void check_netgroup(const Word& word, const std::string& netgroup) {
    const auto answer = unless_stuck("netgroups", [names = names_, netgroup] {
      return names->in_netgroup(netgroup, "localhost");
    });
    if (!answer || !*answer) {
      warn(word,
           fmt::format("cannot find netgroup '{0}', and clients that might be in it must wait "
                       "for that; check it with `getent netgroup {0}`",
                       netgroup));
    }
  }

  void set_mountpoint(const Word& word, std::string path, ExportEntry& entry) {
    if (entry.mountpoint && *entry.mountpoint != path) {
      return fail(
          word, fmt::format("this directory already has mountpoint={}; use one for all its clients",
                            *entry.mountpoint));
    }
    entry.mountpoint = std::move(path);
  }

  void set_fsid(const Word& word, const std::string& fsid, ExportEntry& entry) {
    const auto owner = std::ranges::find_if(
        parsed_.table, [&](const ExportEntry& other) { return other.fsids.contains(fsid); });
    if (owner != parsed_.table.end() && &*owner != &entry) {
      fail(word,
           fmt::format("fsid={} is taken by {}; give each directory its own", fsid, owner->path));
    } else {
      entry.fsids.insert(fsid);
    }
  }

  std::shared_ptr<NameService> names_;
  LoadOptions load_options_;
  std::string file_name_;
  ParsedExports parsed_;
};

}  // namespace

ParsedExports parse_exports(std::string_view text, std::string_view file_name,
                            std::shared_ptr<NameService> names) {
  Parser parser(std::move(names));
  parser.add_text(text, file_name);
  return parser.finish();
}

ParsedExports load_exports(const std::filesystem::path& file, std::shared_ptr<NameService> names,
                           LoadOptions load_options) {
  Parser parser(std::move(names), std::move(load_options));
  parser.add_file(file, "give one with --exports, or a directory to share");
  parser.add_directory(file.string() + ".d");
  return parser.finish();
}

}  // namespace rpcrdma::storage
