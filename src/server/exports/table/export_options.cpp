// The two halves of a `client(options)` word.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <limits>

#include "server/exports/table/exports_syntax.hpp"
#include "server/vfs/identity.hpp"
#include "support/errors.hpp"
#include "support/quantities.hpp"
#include "support/spelling.hpp"

namespace rpcrdma::storage {
namespace {

struct Switch {
  std::string_view word;
  bool ExportOptions::* setting;
  bool value;
};

constexpr auto kSwitches = std::to_array<Switch>({
    {"ro", &ExportOptions::writable, false},
    {"rw", &ExportOptions::writable, true},
    {"sync", &ExportOptions::sync, true},
    {"async", &ExportOptions::sync, false},
    {"secure", &ExportOptions::secure, true},
    {"insecure", &ExportOptions::secure, false},
    {"root_squash", &ExportOptions::root_squash, true},
    {"no_root_squash", &ExportOptions::root_squash, false},
    {"all_squash", &ExportOptions::all_squash, true},
    {"no_all_squash", &ExportOptions::all_squash, false},
    {"crossmnt", &ExportOptions::crossmnt, true},
    {"nocrossmnt", &ExportOptions::crossmnt, false},
    {"nohide", &ExportOptions::nohide, true},
    {"hide", &ExportOptions::nohide, false},
    {"subtree_check", &ExportOptions::subtree_check, true},
    {"no_subtree_check", &ExportOptions::subtree_check, false},
    {"acl", &ExportOptions::acl, true},
    {"no_acl", &ExportOptions::acl, false},
    {"nordirplus", &ExportOptions::rdirplus, false},
    {"delegations", &ExportOptions::delegations, true},
    {"no_delegations", &ExportOptions::delegations, false},
});

// Options that are accepted and ignored. Each asks for what the server does anyway, or tunes
// something that it does not have.
constexpr auto kHarmless = std::to_array<std::string_view>(
    {"wdelay", "no_wdelay", "secure_locks", "insecure_locks", "auth_nlm", "no_auth_nlm", "no_pnfs",
     "sec=sys", "xprtsec=none"});

struct Unsupported {
  std::string_view name;
  std::string_view remedy;
};

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"sec", "only sec=sys is available"},
    {"xprtsec", "there is no TLS, so remove it only if the network is trusted"},
    {"pnfs", "remove it"},
    {"refer", "remove it"},
    {"replicas", "remove it"},
    {"security_label", "remove it"},
});

constexpr auto kMountOptions = std::to_array<std::string_view>(
    {"rdma", "tcp", "port", "proto", "vers", "nfsvers", "hard", "soft", "nolock", "defaults"});
constexpr auto kBsdOptions =
    std::to_array<std::string_view>({"maproot", "mapall", "network", "mask", "alldirs"});

std::string unknown_option(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  if (std::ranges::count(kMountOptions, name) > 0) {
    return fmt::format("unknown option '{}'; it is one for the client's mount, so remove it", word);
  }
  if (std::ranges::count(kBsdOptions, name) > 0) {
    return fmt::format(
        "unknown option '{}'; that is BSD's syntax, so write clients as in "
        "192.0.2.0/24(rw,no_root_squash)",
        word);
  }
  std::vector<std::string_view> known(kHarmless.begin(), kHarmless.end());
  known.emplace_back("mountpoint");
  for (const Switch& option : kSwitches) {
    known.push_back(option.word);
  }
  if (const auto meant = closest_match(word, known)) {
    return fmt::format("unknown option '{}'; did you mean '{}'?", word, *meant);
  }
  return fmt::format("unknown option '{}'; remove it (exports(5) lists the options)", word);
}

std::optional<std::uint32_t> parse_id(std::string_view text) {
  // Old files spell "nobody" as -2.
  const std::optional<std::uint64_t> number = text == "-2" ? kNoId - 1 : parse_count(text);
  if (!number || *number >= kNoId) {
    return std::nullopt;
  }
  return static_cast<std::uint32_t>(*number);
}

std::optional<std::string> parse_fsid(std::string_view text) {
  if (text == "root") {
    return "0";
  }
  std::string digits;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isxdigit(byte) != 0) {
      digits += static_cast<char>(std::tolower(byte));
    } else if (std::ispunct(byte) == 0) {
      return std::nullopt;
    }
  }
  const std::optional<std::uint64_t> number = parse_count(text);
  const bool is_number = number && *number <= std::numeric_limits<std::uint32_t>::max();
  if (const bool is_uuid = digits.size() == 32; is_uuid || is_number) {
    return is_uuid ? digits : std::to_string(*number);
  }
  return std::nullopt;
}

/// Returns what is wrong with the word, or "".
std::string apply_option(std::string_view word, OptionList& list) {
  if (const auto* option = std::ranges::find(kSwitches, word, &Switch::word);
      option != kSwitches.end()) {
    list.options.*option->setting = option->value;
    return {};
  }
  if (word.empty() || std::ranges::find(kHarmless, word) != kHarmless.end()) {
    return {};
  }
  const std::string_view name = word.substr(0, word.find('='));
  const std::string_view value = word.substr(std::min(word.size(), name.size() + 1));
  if (name == "anonuid" || name == "anongid") {
    const auto id = parse_id(value);
    if (!id) {
      return fmt::format("'{}' needs a numeric id, as in {}=1000", word, name);
    }
    (name == "anonuid" ? list.options.anonymous_uid : list.options.anonymous_gid) = *id;
    return {};
  }
  if (name == "mountpoint" || name == "mp") {
    list.mountpoint = value;
    return value.empty() || value.starts_with('/')
               ? ""
               : fmt::format("'{}' needs an absolute path, or none for the export itself", word);
  }
  if (name == "fsid") {
    list.fsid = parse_fsid(value);
    return list.fsid ? "" : fmt::format("'{}' needs a number, 'root' or a UUID", word);
  }
  if (const auto* option = std::ranges::find(kUnsupported, name, &Unsupported::name);
      option != kUnsupported.end()) {
    return fmt::format("option '{}' is not supported; {}", word, option->remedy);
  }
  return unknown_option(word);
}

std::optional<unsigned> parse_prefix_length(std::string_view text, const Address& network) {
  if (const std::optional<std::uint64_t> length = parse_count(text)) {
    const bool fits = *length <= network.octets().size() * 8;
    return fits ? std::optional(static_cast<unsigned>(*length)) : std::nullopt;
  }
  const auto mask = Address::parse(text, 0);
  if (!mask || mask->family() != AddressFamily::ipv4 || network.family() != AddressFamily::ipv4) {
    return std::nullopt;
  }
  std::uint32_t bits = 0;
  for (const std::uint8_t octet : mask->octets()) {
    bits = bits << 8 | octet;
  }
  const int ones = std::countl_one(bits);
  return ones == std::popcount(bits) ? std::optional(static_cast<unsigned>(ones)) : std::nullopt;
}

Result<ClientRule> parse_network(const std::string& text) {
  const std::size_t slash = text.find('/');
  const auto address = Address::parse(text.substr(0, slash), 0);
  if (!address) {
    return invalid_argument(fmt::format(
        "'{}' is not a network; write one as 192.0.2.0/24, and one path on each line", text));
  }
  const auto length = parse_prefix_length(text.substr(slash + 1), *address);
  if (!length) {
    return invalid_argument(fmt::format("'{}' has a bad mask; give a prefix length from 0 to {}",
                                        text, address->octets().size() * 8));
  }
  const Subnet network{*address, *length};
  return ClientRule{ClientRule::Kind::network, network.to_string(), {network}};
}

/// Returns why `text` cannot be a client, or "".
std::string unsupported_client(std::string_view text) {
  if (text.find(',') != kNowhere) {
    return "has a comma; separate clients with spaces, each with its own options";
  }
  if (text == "@") {
    return "names no netgroup; put its name straight after the @";
  }
  if (std::ranges::any_of(text, [](char letter) { return letter <= ' ' || letter > '~'; })) {
    return "has a character that no host name has, perhaps a pasted space or dash; type it again";
  }
  if (text.starts_with("gss/")) {
    return "needs Kerberos, which is not supported; name hosts or networks";
  }
  if (text.starts_with('[') && text.find(':') != kNowhere) {
    std::string bare(text);
    std::erase_if(bare, [](char letter) { return letter == '[' || letter == ']'; });
    return "has brackets; write " + bare;
  }
  if (text.find('%') != kNowhere) {
    return "names an interface, which cannot be enforced; give the address alone";
  }
  const bool is_pattern = text.find_first_of("*?[") != kNowhere;
  if (is_pattern && text.find_first_of(":/") != kNowhere) {
    return "is a name pattern, not a network; write one as 192.0.2.0/24 or 2001:db8::/64";
  }
  if (is_pattern && text.find_first_not_of("0123456789.*?[]-") == kNowhere) {
    const bool last_octet = std::ranges::count(text, '.') == 3 && text.ends_with(".*") &&
                            text.find_first_of("*?[") == text.size() - 1;
    return fmt::format("is a name pattern, not a network; write {}0/24",
                       last_octet ? text.substr(0, text.size() - 1) : "one as 192.0.2.");
  }
  if (std::ranges::count(text, '[') != std::ranges::count(text, ']')) {
    return "has an unmatched bracket; write a class as in node[0-9]";
  }
  return {};
}

}  // namespace

std::vector<std::string> OptionList::apply(std::string_view words) {
  std::vector<std::string> problems;
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(','));
    words.remove_prefix(std::min(words.size(), word.size() + 1));
    if (std::string problem = apply_option(word, *this); !problem.empty()) {
      problems.push_back(std::move(problem));
    }
  }
  return problems;
}

Result<ClientRule> parse_client(const std::string& text) {
  if (text == "*") {
    return ClientRule{ClientRule::Kind::everyone, text};
  }
  if (const std::string problem = unsupported_client(text); !problem.empty()) {
    return invalid_argument(fmt::format("client '{}' {}", text, problem));
  }
  if (text.starts_with('@')) {
    return ClientRule{ClientRule::Kind::netgroup, text};
  }
  if (text.find_first_of("*?[") != kNowhere) {
    return ClientRule{ClientRule::Kind::pattern, text};
  }
  if (text.find('/') != kNowhere) {
    return parse_network(text);
  }
  ClientRule rule{ClientRule::Kind::host, text};
  // The resolver would read 192.0.2 as 192.0.0.2, and 010 as 8.
  const bool numeric = text.find_first_not_of("0123456789.") == kNowhere;
  const auto address = Address::parse(text, 0);
  if (address && (!numeric || address->host() == text)) {
    rule.networks.push_back(Subnet::of_host(*address));
    return rule;
  }
  if (numeric || text.find(':') != kNowhere) {
    return invalid_argument(fmt::format(
        "client '{}' is not an address; write one as 192.0.2.11 or 2001:db8::11", text));
  }
  return rule;
}

}  // namespace rpcrdma::storage
