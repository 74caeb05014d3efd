// Turns the words of an exports file into a table, and goes on after an error to find the rest.

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "storage/exports_syntax.hpp"
#include "storage/node.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kMaxExportsSize = std::size_t{16} << 20;

bool is_bare_client(const Word& word) {
  return !word.text.starts_with('-') && word.text.find('(') == kNowhere;
}

/// Whether `earlier` takes every client that `later` names.
bool shadows(const ClientRule& earlier, const ClientRule& later) {
  return earlier.kind == later.kind && std::ranges::all_of(later.networks, [&](const Network& in) {
           return std::ranges::any_of(earlier.networks, [&](const Network& out) {
             return out.prefix_length <= in.prefix_length && out.contains(in.address);
           });
         });
}

class Parser {
 public:
  Parser(std::string_view file_name, const HostResolver& resolve)
      : file_name_(file_name), resolve_(resolve) {}

  void add_line(const std::vector<Word>& words) {
    if (const auto bad = std::ranges::find_if(words, [](auto& w) { return !w.problem.empty(); });
        bad != words.end()) {
      return fail(*bad, bad->problem);
    }
    if (!words[0].text.starts_with('/')) {
      return fail(words[0], fmt::format("'{}' is not an absolute path; begin the line with the "
                                        "folder, or end the line before it with a backslash",
                                        words[0].text));
    }
    Export unusable;  // Lets the rest of a line with a bad folder be checked too.
    Export* const found = export_of(words);
    add_clients(words, found != nullptr ? *found : unusable);
  }

  ParsedExports finish() { return std::move(parsed_); }

 private:
  std::string origin(const Word& word) const { return fmt::format("{}:{}", file_name_, word.line); }

  void fail(const Word& word, std::string_view message) {
    parsed_.errors.push_back(printable(fmt::format("{}: {}", origin(word), message)));
  }

  void warn(const Word& word, std::string_view message) {
    parsed_.warnings.push_back(printable(fmt::format("{}: {}", origin(word), message)));
  }

  Export* export_of(const std::vector<Word>& words) {
    const std::string& written = words[0].text;
    std::error_code error;
    if (words.size() > 1 && is_bare_client(words[1]) &&
        std::filesystem::is_directory(written + " " + words[1].text, error)) {
      warn(words[0], fmt::format("'{1}' is read as a client; to export \"{0} {1}\", quote it",
                                 written, words[1].text));
    }
    const std::string path = std::filesystem::canonical(written, error);
    if (error || !std::filesystem::is_directory(path, error)) {
      fail(words[0], fmt::format("cannot export {}: {}; create the folder, or correct the path",
                                 written, describe_errno(error ? error.value() : ENOTDIR)));
      return nullptr;
    }
    auto entry = std::ranges::find(parsed_.table, path, &Export::path);
    if (entry == parsed_.table.end()) {
      entry = parsed_.table.insert(entry, Export{.path = path});
    }
    if (std::string alias = normal_path(written); alias != path) {
      entry->aliases.push_back(std::move(alias));
    }
    return &*entry;
  }

  void add_clients(const std::vector<Word>& words, Export& entry) {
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
      if (is_bare_client(word) && !has_defaults && at + 1 < words.size() &&
          words[at + 1].text.find('(') != kNowhere && !words[at + 1].text.starts_with('(')) {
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

  void add_client(const Word& word, OptionList list, Export& entry) {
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
    auto rule = parse_client(word.text.substr(0, open), resolve_);
    if (!rule) {
      return fail(word, rule.error().message);
    }
    rule->options = list.options;
    rule->origin = origin(word);
    const auto earlier =
        std::ranges::find_if(entry.rules, [&](auto& other) { return shadows(other, *rule); });
    if (earlier != entry.rules.end()) {
      warn(word, fmt::format("'{}' never applies, since '{}' at {} comes first; swap or merge them",
                             rule->client, earlier->client, earlier->origin));
    }
    entry.rules.push_back(std::move(*rule));
  }

  void set_fsid(const Word& word, const std::string& fsid, Export& entry) {
    const auto owner = std::ranges::find(parsed_.table, std::optional(fsid), &Export::fsid);
    if (owner != parsed_.table.end() && &*owner != &entry) {
      fail(word,
           fmt::format("fsid={} is taken by {}; give each folder its own", fsid, owner->path));
    } else if (entry.fsid && *entry.fsid != fsid) {
      fail(word, fmt::format("this folder already has fsid={}; use one for all its clients",
                             *entry.fsid));
    } else {
      entry.fsid = fsid;
    }
  }

  std::string_view file_name_;
  const HostResolver& resolve_;
  ParsedExports parsed_;
};

}  // namespace

ParsedExports parse_exports(std::string_view text, std::string_view file_name,
                            const HostResolver& resolve) {
  Parser parser(file_name, resolve);
  for (const std::vector<Word>& words : split_words(text)) {
    parser.add_line(words);
  }
  return parser.finish();
}

ParsedExports load_exports(const std::filesystem::path& file) {
  const auto text = read_whole_file(AT_FDCWD, file.c_str(), kMaxExportsSize);
  if (!text) {
    return {
        .errors = {printable(fmt::format(
            "cannot read the exports file {}: {}; give one with --exports, or a folder to share",
            file.string(), describe_errno(text.error().number)))}};
  }
  return parse_exports(*text, file.string());
}

}  // namespace rpcrdma::storage
