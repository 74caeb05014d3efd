#include "admin/control/state_json.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "support/printable.hpp"

namespace rpcrdma::control {
namespace {

constexpr std::array<std::string_view, 4> kShareNames{"none", "read", "write", "both"};

Json describe_client(const StateReport::Client& client) {
  return {{"client", client.id},
          {"name", printable(client.name)},
          {"host", printable(client.host)},
          {"minor_version", client.minor_version},
          {"sessions", client.sessions},
          {"backchannel", client.has_backchannel},
          {"opens", client.opens},
          {"locks", client.locks},
          {"delegations", client.delegations},
          {"lease_left_ms", client.lease_left.count()}};
}

Json describe_held_file(const StateReport::File& file) {
  Json json{{"client", file.client}, {"inode", file.inode}};
  if (!file.name.empty()) {
    json["name"] = printable(file.name);
  }
  return json;
}

}  // namespace

Json describe_state(const StateReport& report, Privilege privilege) {
  Json json{{"lease_ms", std::chrono::milliseconds(report.lease_time).count()},
            {"client_count", report.client_count},
            {"open_count", report.open_count},
            {"lock_count", report.lock_count}};
  const auto& [granted, recalled, revoked] = report.delegation_counts;
  json["delegations"] = {{"read", report.delegation_count - report.write_delegation_count},
                         {"write", report.write_delegation_count},
                         {"granted", granted},
                         {"recalled", recalled},
                         {"revoked", revoked}};
  if (report.awaited_clients > 0) {
    json["grace"] = {{"clients", report.awaited_clients}, {"left_ms", report.grace_left.count()}};
  }
  if (privilege != Privilege::full) {
    return json;
  }
  json["clients"] = json["opens"] = json["locks"] = Json::array();
  for (const StateReport::Client& client : report.clients) {
    json["clients"].push_back(describe_client(client));
  }
  for (const StateReport::Open& open : report.opens) {
    Json& described = json["opens"].emplace_back(describe_held_file(open.file));
    described["access"] = kShareNames.at(open.access);
    described["deny"] = kShareNames.at(open.deny);
  }
  for (const StateReport::Lock& lock : report.locks) {
    Json& described = json["locks"].emplace_back(describe_held_file(lock.file));
    described["type"] = lock.exclusive ? "write" : "read";
    described["first"] = lock.first;
    if (lock.last) {
      described["last"] = *lock.last;
    }
  }
  return json;
}

}  // namespace rpcrdma::control
