// Deciding which client may access which export. Calls, the choice of their queues and `rpcrdmactl
// exports` all use the same decision.

#include <fmt/core.h>

#include <algorithm>

#include "server/exports/served_exports.hpp"
#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {

struct Denial {
  int error = 0;
  std::string_view reason;
  std::string why;
};

namespace {

/// The part of `path` below the export, or nothing if the path is outside the export.
std::optional<std::string_view> below(const ExportEntry& entry, std::string_view path) {
  const auto rest = [&](std::string_view top) -> std::optional<std::string_view> {
    if (path == top) {
      return "";
    }
    const std::size_t size = top == "/" ? 0 : top.size();
    const bool inside = path.starts_with(top) && path[size] == '/';
    return inside ? std::optional(path.substr(size + 1)) : std::nullopt;
  };
  auto found = rest(entry.path);
  for (auto alias = entry.aliases.begin(); !found && alias != entry.aliases.end(); ++alias) {
    found = rest(*alias);
  }
  return found;
}

Denial undecided(const NssQuery& query) {
  return {EAGAIN, "lookup_failed",
          fmt::format("cannot look up {}, so it must try again; check that with getent",
                      query.to_string())};
}

std::optional<Denial> apply_rule(const NfsCaller& caller, const ExportEntry& entry,
                                 const ClientRule* rule, Intent intent) {
  if (rule == nullptr) {
    return Denial{EACCES, "not_listed",
                  fmt::format("{} is not exported to it; add {} to the clients of that export",
                              entry.path, caller.peer.host())};
  }
  if (rule->options.secure && !caller.passes_secure()) {
    return Denial{EACCES, "insecure_port",
                  fmt::format("{} needs a source port below 1024; mount as root, or add 'insecure' "
                              "at {}, which the Linux client always needs on RDMA",
                              entry.path, rule->origin)};
  }
  if (intent == Intent::modify && !rule->options.writable) {
    return Denial{EROFS, "read_only",
                  fmt::format("{} is read-only for it; to allow changes, add 'rw' at {}",
                              entry.path, rule->origin)};
  }
  return std::nullopt;
}

}  // namespace

/// A decision points into the table, so it is valid only while the lock is held.
struct ServedExports::Decision {
  const Served* served = nullptr;
  const ClientRule* rule = nullptr;
  std::optional<Denial> denial;
  std::optional<std::vector<std::uint32_t>> groups;  ///< In place of those that the caller sent.
  std::string rest;

  std::uint64_t queue_id() const { return denial ? 0 : served->exp->id(); }
};

ServedExports::Decision ServedExports::decide_access(const NfsCaller& caller, const Served& served,
                                                     Intent intent, NssLookups& lookups) const {
  Decision decision{&served, served.entry.rule_for(caller.peer, lookups)};
  decision.denial = apply_rule(caller, served.entry, decision.rule, intent);
  if (!decision.denial && !served.exp) {
    decision.denial = {EAGAIN, to_string(served.state), served.problem};
  }
  if (!decision.denial && manage_gids_ && caller.claimed && !decision.rule->options.all_squash) {
    decision.groups = lookups.ask<std::vector<std::uint32_t>>(
        {.kind = NssQuery::Kind::groups_of_user, .uid = caller.claimed->uid});
  }
  if (const auto& query = lookups.unanswered()) {
    decision.denial = undecided(*query);
  }
  return decision;
}

ServedExports::Decision ServedExports::decide_access(const NfsCaller& caller, ExportId id,
                                                     Intent intent, NssLookups& lookups) const {
  if (const auto found = by_id_.find(id); found != by_id_.end()) {
    return decide_access(caller, *found->second, intent, lookups);
  }
  // After a restart, the handle may be of an export that has not been opened yet. ESTALE would fail
  // the client's programs, whereas a retry loses nothing.
  for (const Served& served : exports_) {
    if (!served.id && !retired_.contains(id)) {
      Decision decision = decide_access(caller, served, Intent::read, lookups);
      if (decision.denial && decision.denial->error == EAGAIN) {
        return decision;
      }
    }
  }
  return {.denial = Denial{
              ESTALE, "unknown_export",
              "its file handle is for a directory that is no longer exported, or was exported with "
              "another fsid; restore the export, or mount again"}};
}

/// The innermost export that holds the path and lists the client decides. The path is matched as
/// text, so a client cannot make the server look outside its exports.
ServedExports::Decision ServedExports::decide_access(const NfsCaller& caller, std::string_view path,
                                                     NssLookups& lookups) const {
  const std::string wanted = normal_path(path);
  std::multimap<std::size_t, std::pair<const Served*, std::string_view>> holders;
  for (const Served& served : exports_) {
    if (const auto rest = below(served.entry, wanted)) {
      holders.emplace(rest->size(), std::pair(&served, *rest));
    }
  }
  if (holders.empty()) {
    return {.denial = Denial{
                EACCES, "not_exported",
                fmt::format("{} is not in any export; correct the path, or export it", wanted)}};
  }
  const auto decides = std::ranges::find_if(holders, [&](const auto& holder) {
    return holder.second.first->entry.rule_for(caller.peer, lookups) != nullptr ||
           lookups.unanswered();
  });
  const auto [served, rest] = (decides != holders.end() ? decides : holders.begin())->second;
  // A mount is made for the host and not for a user, so no groups are looked up.
  Decision decision = decide_access(caller.host(), *served, Intent::read, lookups);
  if (decision.denial && decision.denial->reason == to_string(ExportState::not_mounted)) {
    decision.denial->error = ENOENT;  // As the kernel's server answers.
  }
  decision.rest = rest;
  return decision;
}

ErrnoOr<ExportAccess> ServedExports::apply_decision(const NfsCaller& caller,
                                                    Decision decision) const {
  if (decision.denial) {
    refusals_.write(caller.peer, decision.denial->reason, decision.denial->why);
    return Errno{decision.denial->error};
  }
  return ExportAccess{decision.served->share(), decision.rule->options,
                      grant_of(caller, decision).who, std::move(decision.rest)};
}

Admission::Grant ServedExports::grant_of(const NfsCaller& caller, Decision& decision) const {
  const ExportOptions& options = decision.rule->options;
  Export& exp = *decision.served->exp;
  return {generation_, exp.id(), &exp, options,
          caller.claimed && decision.groups
              ? options.squash(Credentials{caller.claimed->uid, caller.claimed->gid,
                                           std::move(*decision.groups)})
              : options.squash(caller.claimed)};
}

const Admission::Grant* ServedExports::recall(const NfsCaller& caller, ExportId id) const {
  const Admission* admission = caller.admission.get();
  const bool holds = admission != nullptr && admission->grant && admission->grant->id == id &&
                     admission->grant->generation == generation_;
  return holds ? &*admission->grant : nullptr;
}

ErrnoOr<ExportAccess> ServedExports::admit(const NfsCaller& caller, ExportId id,
                                           Intent intent) const {
  const auto lock = mutex_.read();
  if (const Admission::Grant* grant = recall(caller, id);
      grant != nullptr && (intent == Intent::read || grant->options.writable)) {
    return ExportAccess{by_id_.at(id)->share(), grant->options, grant->who};
  }
  NssLookups lookups(nss_cache_);
  return apply_decision(caller, decide_access(caller, id, intent, lookups));
}

ErrnoOr<ExportAccess> ServedExports::admit(const NfsCaller& caller, std::string_view path) const {
  NssLookups lookups(nss_cache_);
  const auto lock = mutex_.read();
  return apply_decision(caller, decide_access(caller, path, lookups));
}

ErrnoOr<std::shared_ptr<Export>> ServedExports::unhidden_at(const NfsCaller& caller,
                                                            const std::string& path) const {
  NssLookups lookups(nss_cache_);
  const auto lock = mutex_.read();
  const Served* served = find(path);
  if (served == nullptr || !served->entry.any_rule_has(&ExportOptions::nohide)) {
    return std::shared_ptr<Export>();
  }
  const ClientRule* rule = served->entry.rule_for(caller.peer, lookups);
  const bool is_shown = rule != nullptr && rule->options.nohide;
  if (lookups.unanswered() || (is_shown && !served->exp)) {
    return Errno{EAGAIN};
  }
  return is_shown ? served->exp : nullptr;
}

IdMapping ServedExports::id_mapping(const ExportOptions& options) const {
  if (options.all_squash) {
    return IdMapping::all_squashed;
  }
  return !can_act_as_others() || manage_gids_ || !options.acl ? IdMapping::hidden_rights
                                                              : IdMapping::none;
}

IdMapping ServedExports::id_mapping(const Address& client, const std::string& path,
                                    std::optional<IdMapping> own) const {
  const ExportEntry top{.path = path};
  const auto add = [&](const ClientRule& rule) {
    const IdMapping mapping = id_mapping(rule.options);
    own = own.value_or(mapping) == mapping ? mapping : IdMapping::hidden_rights;
  };
  const auto lock = mutex_.read();
  for (const Served& served : exports_) {
    if (!below(top, served.entry.path)) {
      continue;
    }
    NssLookups lookups(nss_cache_);
    if (const ClientRule* rule = served.entry.rule_for(client, lookups)) {
      add(*rule);
    } else if (lookups.unanswered()) {
      std::ranges::for_each(served.entry.rules, add);
    }
  }
  return own.value_or(IdMapping::none);
}

const Admission::Grant* ServedExports::admit_nowait(const NfsCaller& caller, ExportId id,
                                                    std::optional<Admission::Grant>& room) const {
  if (const Admission::Grant* grant = recall(caller, id)) {
    return grant;
  }
  NssLookups lookups(nss_cache_);
  Decision decision = decide_access(caller, id, Intent::read, lookups);
  return decision.denial || lookups.query_to_resolve() ? nullptr
                                                       : &room.emplace(grant_of(caller, decision));
}

QueueSelection ServedExports::select_queue(const NfsCaller& caller, ExportId id) const {
  if (recall(caller, id) != nullptr) {
    return {.queue_id = id};
  }
  NssLookups lookups(nss_cache_);
  const auto lock = mutex_.read();
  Decision decision = decide_access(caller, id, Intent::read, lookups);
  QueueSelection selection{decision.queue_id(), lookups.query_to_resolve()};
  if (!decision.denial && !selection.query && caller.admission.get() != nullptr) {
    caller.admission.get()->grant = grant_of(caller, decision);
  }
  return selection;
}

QueueSelection ServedExports::select_queue(const NfsCaller& caller, std::string_view path) const {
  NssLookups lookups(nss_cache_);
  const auto lock = mutex_.read();
  return {decide_access(caller, path, lookups).queue_id(), lookups.query_to_resolve()};
}

Explanation ServedExports::explain(const Address& client, std::string_view path) const {
  NssLookups lookups(nss_cache_);
  const auto lock = mutex_.read();
  const Decision decision = decide_access({.peer = client, .any_port = true}, path, lookups);
  Explanation explanation{.export_path = decision.served ? decision.served->entry.path : ""};
  if (decision.rule != nullptr) {
    explanation.rule = *decision.rule;
    explanation.options = decision.served->entry.options_text(*decision.rule);
  }
  if (decision.denial) {
    explanation.reason = decision.denial->reason;
    explanation.why = decision.denial->why;
  }
  return explanation;
}

}  // namespace rpcrdma::storage
