#include "server/exports/table/exports.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "server/vfs/identity.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

std::string with_octal_escapes(std::string_view word) {
  std::string escaped;
  for (const char letter : word) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain = byte > ' ' && byte < 0x7f && byte != '\\' && byte != '"' && byte != '#';
    escaped += plain ? std::string(1, letter) : fmt::format("\\{:03o}", byte);
  }
  return escaped;
}

}  // namespace

Credentials ExportOptions::squash(const std::optional<Credentials>& claimed) const {
  if (!claimed || all_squash) {
    return {.uid = anonymous_uid, .gid = anonymous_gid};
  }
  const auto map = [this](std::uint32_t& id, std::uint32_t anonymous) {
    if (id == kNoId || (id == 0 && root_squash)) {
      id = anonymous;
    }
  };
  Credentials acting = *claimed;
  map(acting.uid, anonymous_uid);
  map(acting.gid, anonymous_gid);
  for (std::uint32_t& group : acting.groups) {
    map(group, anonymous_gid);
  }
  return acting;
}

std::string ExportOptions::to_string() const {
  return fmt::format(
      "{},{}sync,{}secure,{}root_squash,{}all_squash,anonuid={},anongid={}{}{}{}{}{}{}",
      writable ? "rw" : "ro", sync ? "" : "a", secure ? "" : "in", root_squash ? "" : "no_",
      all_squash ? "" : "no_", anonymous_uid, anonymous_gid, crossmnt ? ",crossmnt" : "",
      nohide ? ",nohide" : "", subtree_check ? ",subtree_check" : "", acl ? "" : ",no_acl",
      rdirplus ? "" : ",nordirplus", delegations ? "" : ",no_delegations");
}

std::uint64_t ExportOptions::digest() const noexcept {
  std::uint64_t bits = (std::uint64_t{anonymous_uid} << 32 | anonymous_gid) * 0x9e37'79b9'7f4a'7c15;
  for (const bool option :
       {writable, secure, root_squash, all_squash, subtree_check, delegations}) {
    bits = bits * 3 + (option ? 1 : 0);
  }
  return bits;
}

Subnet Subnet::of_host(const Address& host) noexcept {
  return {host, static_cast<unsigned>(host.octets().size() * 8)};
}

bool Subnet::contains(const Address& candidate) const noexcept {
  if (candidate.family() != address.family()) {
    return false;
  }
  for (unsigned bit = 0; bit < prefix_length; bit += 8) {
    const unsigned difference = address.octets()[bit / 8] ^ candidate.octets()[bit / 8];
    if (difference >> (8 - std::min(8U, prefix_length - bit)) != 0) {
      return false;
    }
  }
  return true;
}

std::string Subnet::to_string() const {
  std::array<std::uint8_t, 16> octets{};
  for (unsigned bit = 0; bit < prefix_length; ++bit) {
    octets[bit / 8] |= static_cast<std::uint8_t>(address.octets()[bit / 8] & (0x80 >> bit % 8));
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(address.family() == AddressFamily::ipv4 ? AF_INET : AF_INET6, octets.data(),
              text.data(), text.size());
  return fmt::format("{}/{}", text.data(), prefix_length);
}

std::optional<bool> ClientRule::matches(const Address& address, NssLookups& lookups) const {
  if (!networks.empty()) {
    return std::ranges::any_of(networks, [&](auto& network) { return network.contains(address); });
  }
  const Address host = address.with_port(0);
  switch (kind) {
    case Kind::host:
      return lookups.ask<bool>({NssQuery::Kind::client_is_host, host, client});
    case Kind::netgroup:
      return lookups.ask<bool>({NssQuery::Kind::client_in_netgroup, host, client.substr(1)});
    case Kind::pattern:
      if (const auto name = lookups.ask<std::string>({NssQuery::Kind::name_of_client, host})) {
        return !name->empty() && ::fnmatch(client.c_str(), name->c_str(), FNM_CASEFOLD) == 0;
      }
      return std::nullopt;
    default:
      return kind == Kind::everyone;
  }
}

const ClientRule* ExportEntry::rule_for(const Address& client, NssLookups& lookups) const {
  for (const ClientRule& rule : rules) {
    // A later rule may give more, so one that cannot be decided is never passed over.
    if (const auto matched = rule.matches(client, lookups); matched != false) {
      return matched ? &rule : nullptr;
    }
  }
  return nullptr;
}

std::optional<std::string> ExportEntry::fsid_for(const ClientRule& rule) const {
  return rule.fsid || fsids.empty() ? rule.fsid : *fsids.begin();
}

bool ExportEntry::any_rule_has(bool ExportOptions::* option) const {
  return std::ranges::any_of(rules, [&](const ClientRule& rule) { return rule.options.*option; });
}

std::string ExportEntry::options_text(const ClientRule& rule) const {
  std::string text = rule.options.to_string();
  if (const auto fsid = fsid_for(rule)) {
    text += ",fsid=" + *fsid;
  }
  if (mountpoint) {
    text += *mountpoint == path ? ",mountpoint" : ",mountpoint=" + with_octal_escapes(*mountpoint);
  }
  return text;
}

Result<ExportEntry> export_to_loopback(const std::filesystem::path& directory) {
  std::error_code error;
  ExportEntry shared{.path = std::filesystem::canonical(directory, error)};
  if (error || !std::filesystem::is_directory(shared.path, error)) {
    Error failure =
        errno_error(error ? error.value() : ENOTDIR, "cannot share " + directory.string());
    failure.message += "; name a directory that exists and that you may enter";
    return failure;
  }
  shared.aliases.push_back(normal_path(std::filesystem::absolute(directory, error).string()));
  const auto allow = [&](const char* client, const char* address, unsigned prefix_length) {
    shared.rules.push_back({.kind = ClientRule::Kind::network,
                            .client = client,
                            .networks = {{*Address::parse(address, 0), prefix_length}},
                            .options = {.writable = true, .secure = false, .root_squash = false},
                            .origin = "the command line"});
  };
  allow("127.0.0.0/8", "127.0.0.0", 8);
  allow("::1/128", "::1", 128);
  return shared;
}

std::string normal_path(std::string_view path) {
  std::string normal;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(path.size(), name.size() + 1));
    if (name == "..") {
      normal.erase(normal.empty() ? 0 : normal.rfind('/'));
    } else if (!name.empty() && name != ".") {
      normal.append("/").append(name);
    }
  }
  return normal.empty() ? "/" : normal;
}

std::string to_string(const ExportTable& table) {
  std::string text;
  for (const ExportEntry& entry : table) {
    for (const ClientRule& rule : entry.rules) {
      text += fmt::format("{} {}({})\n", with_octal_escapes(entry.path),
                          with_octal_escapes(rule.client), entry.options_text(rule));
    }
  }
  return text;
}

std::vector<std::string> risks_of(const ExportTable& table) {
  std::vector<std::string> risks;
  for (const ExportEntry& entry : table) {
    for (const ClientRule& rule : entry.rules) {
      const ExportOptions& options = rule.options;
      if (rule.kind == ClientRule::Kind::everyone && options.writable) {
        risks.push_back(fmt::format("{}: every host that can reach this server may change {}{}",
                                    rule.origin, entry.path,
                                    options.root_squash || options.all_squash ? "" : ", as root"));
      }
      if (options.writable && !options.sync) {
        risks.push_back(fmt::format("{}: with 'async', a crash can lose confirmed writes to {}",
                                    rule.origin, entry.path));
      }
    }
  }
  return risks;
}

}  // namespace rpcrdma::storage
