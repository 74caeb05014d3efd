#include "storage/exports.hpp"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>
#include <memory>

#include "storage/identity.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

std::string with_octal_escapes(std::string_view path) {
  std::string escaped;
  for (const char letter : path) {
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
  return fmt::format("{},{}sync,{}secure,{}root_squash,{}all_squash,anonuid={},anongid={}{}",
                     writable ? "rw" : "ro", sync ? "" : "a", secure ? "" : "in",
                     root_squash ? "" : "no_", all_squash ? "" : "no_", anonymous_uid,
                     anonymous_gid, crossmnt ? ",crossmnt" : "");
}

Network Network::of_host(const Address& host) noexcept {
  return {host, static_cast<unsigned>(host.octets().size() * 8)};
}

bool Network::contains(const Address& candidate) const noexcept {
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

const ClientRule* Export::rule_for(const Address& client) const noexcept {
  const ClientRule* best = nullptr;
  for (const ClientRule& rule : rules) {
    const bool matches = rule.kind == ClientRule::Kind::everyone ||
                         std::ranges::any_of(rule.networks, [&](const Network& network) {
                           return network.contains(client);
                         });
    if (matches && (best == nullptr || rule.kind < best->kind)) {
      best = &rule;
    }
  }
  return best;
}

std::vector<Address> resolve_host(const std::string& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) {
    return {};
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, ::freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (const auto address = Address::from_sockaddr(*entry->ai_addr)) {
      addresses.push_back(*address);
    }
  }
  return addresses;
}

Result<Export> export_to_loopback(const std::filesystem::path& folder) {
  std::error_code error;
  Export shared{.path = std::filesystem::canonical(folder, error)};
  if (error || !std::filesystem::is_directory(shared.path, error)) {
    Error failure = errno_error(error ? error.value() : ENOTDIR, "cannot share " + folder.string());
    failure.message += "; name a folder that exists and that you may enter";
    return failure;
  }
  shared.aliases.push_back(normal_path(std::filesystem::absolute(folder, error).string()));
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
  for (const Export& entry : table) {
    for (const ClientRule& rule : entry.rules) {
      text += fmt::format("{} {}({}{})\n", with_octal_escapes(entry.path), rule.client,
                          rule.options.to_string(), entry.fsid ? ",fsid=" + *entry.fsid : "");
    }
  }
  return text;
}

}  // namespace rpcrdma::storage
