// Deciding who may reach what. Calls, their routes and an admin's questions all get one verdict.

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

constexpr std::uint16_t kFirstUnreservedPort = 1024;

/// What is left of `path` below the export, or nothing if it is not in there.
std::optional<std::string_view> below(const Export& entry, std::string_view path) {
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

Denial undecided(const Question& question) {
  return {EAGAIN, "lookup_failed",
          fmt::format("cannot look up {}, so it must try again; check that with getent",
                      question.to_string())};
}

std::optional<Denial> apply_rule(const Caller& caller, const Export& entry, const ClientRule* rule,
                                 Intent intent) {
  if (rule == nullptr) {
    return Denial{EACCES, "not_listed",
                  fmt::format("{} is not exported to it; add {} to the clients of that export",
                              entry.path, caller.peer.host())};
  }
  if (rule->options.secure && !caller.any_port && caller.peer.port() >= kFirstUnreservedPort) {
    return Denial{EACCES, "insecure_port",
                  fmt::format("{} needs a source port below 1024; mount as root, or add 'insecure' "
                              "at {}, which the Linux client always needs on RDMA",
                              entry.path, rule->origin)};
  }
  if (intent == Intent::change && !rule->options.writable) {
    return Denial{EROFS, "read_only",
                  fmt::format("{} is read-only for it; to allow changes, add 'rw' at {}",
                              entry.path, rule->origin)};
  }
  return std::nullopt;
}

}  // namespace

/// It points into the table, so it is good only under the lock.
struct ServedExports::Verdict {
  const Served* served = nullptr;
  const ClientRule* rule = nullptr;
  std::optional<Denial> denial;
  std::optional<std::vector<std::uint32_t>> groups;  ///< In place of those that the caller sent.
  std::string rest;

  std::uint64_t lane() const { return denial ? 0 : served->volume->id(); }
};

ServedExports::Verdict ServedExports::judge(const Caller& caller, const Served& served,
                                            Intent intent, Inquiry& inquiry) const {
  Verdict verdict{&served, served.entry.rule_for(caller.peer, inquiry)};
  verdict.denial = apply_rule(caller, served.entry, verdict.rule, intent);
  if (!verdict.denial && !served.volume) {
    verdict.denial = {EAGAIN, to_string(served.state), served.problem};
  }
  if (!verdict.denial && manage_gids_ && caller.claimed && !verdict.rule->options.all_squash) {
    verdict.groups = inquiry.ask<std::vector<std::uint32_t>>(
        {.kind = Question::Kind::groups_of_user, .uid = caller.claimed->uid});
  }
  if (const auto& question = inquiry.unanswered()) {
    verdict.denial = undecided(*question);
  }
  return verdict;
}

ServedExports::Verdict ServedExports::judge(const Caller& caller, ExportId id, Intent intent,
                                            Inquiry& inquiry) const {
  if (const auto found = by_id_.find(id); found != by_id_.end()) {
    return judge(caller, *found->second, intent, inquiry);
  }
  // After a restart, the handle may be of an export that has not been opened yet. Calling it stale
  // would fail the client's programs, where a wait loses nothing.
  for (const Served& served : exports_) {
    if (!served.id && !retired_.contains(id)) {
      Verdict verdict = judge(caller, served, Intent::look, inquiry);
      if (verdict.denial && verdict.denial->error == EAGAIN) {
        return verdict;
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
ServedExports::Verdict ServedExports::judge(const Caller& caller, std::string_view path,
                                            Inquiry& inquiry) const {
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
    return holder.second.first->entry.rule_for(caller.peer, inquiry) != nullptr ||
           inquiry.unanswered();
  });
  const auto [served, rest] = (decides != holders.end() ? decides : holders.begin())->second;
  // A mount acts as nobody, so it needs nobody's groups.
  Verdict verdict = judge(caller.host(), *served, Intent::look, inquiry);
  if (verdict.denial && verdict.denial->reason == to_string(ExportState::not_mounted)) {
    verdict.denial->error = ENOENT;  // As the kernel's server answers.
  }
  verdict.rest = rest;
  return verdict;
}

Outcome<Grant> ServedExports::carry_out(const Caller& caller, Verdict verdict) const {
  if (verdict.denial) {
    refusals_.write(caller.peer, verdict.denial->reason, verdict.denial->why);
    return Errno{verdict.denial->error};
  }
  std::optional<Credentials> claimed = caller.claimed;
  if (claimed && verdict.groups) {
    claimed->groups = std::move(*verdict.groups);
  }
  const ExportOptions& options = verdict.rule->options;
  return Grant{verdict.served->volume, options, options.squash(claimed), std::move(verdict.rest)};
}

Outcome<Grant> ServedExports::admit(const Caller& caller, ExportId id, Intent intent) const {
  Inquiry inquiry(names_);
  const std::shared_lock lock(mutex_);
  return carry_out(caller, judge(caller, id, intent, inquiry));
}

Outcome<Grant> ServedExports::admit(const Caller& caller, std::string_view path) const {
  Inquiry inquiry(names_);
  const std::shared_lock lock(mutex_);
  return carry_out(caller, judge(caller, path, inquiry));
}

Outcome<std::shared_ptr<Volume>> ServedExports::unhidden_at(const Caller& caller,
                                                            const std::string& path) const {
  Inquiry inquiry(names_);
  const std::shared_lock lock(mutex_);
  const Served* served = find(path);
  if (served == nullptr || !served->entry.any_rule_has(&ExportOptions::nohide)) {
    return std::shared_ptr<Volume>();
  }
  const ClientRule* rule = served->entry.rule_for(caller.peer, inquiry);
  const bool is_shown = rule != nullptr && rule->options.nohide;
  if (inquiry.unanswered() || (is_shown && !served->volume)) {
    return Errno{EAGAIN};
  }
  return is_shown ? served->volume : nullptr;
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
  const Export top{.path = path};
  const auto add = [&](const ClientRule& rule) {
    const IdMapping mapping = id_mapping(rule.options);
    own = own.value_or(mapping) == mapping ? mapping : IdMapping::hidden_rights;
  };
  const std::shared_lock lock(mutex_);
  for (const Served& served : exports_) {
    if (!below(top, served.entry.path)) {
      continue;
    }
    Inquiry inquiry(names_);
    if (const ClientRule* rule = served.entry.rule_for(client, inquiry)) {
      add(*rule);
    } else if (inquiry.unanswered()) {
      std::ranges::for_each(served.entry.rules, add);
    }
  }
  return own.value_or(IdMapping::none);
}

std::optional<Grant> ServedExports::admit_at_once(const Caller& caller, ExportId id) const {
  Inquiry inquiry(names_);
  Verdict verdict = judge(caller, id, Intent::look, inquiry);
  if (verdict.denial || inquiry.to_learn()) {
    return std::nullopt;
  }
  return *carry_out(caller, std::move(verdict));
}

Route ServedExports::route(const Caller& caller, ExportId id) const {
  Inquiry inquiry(names_);
  const std::shared_lock lock(mutex_);
  return {judge(caller, id, Intent::look, inquiry).lane(), inquiry.to_learn()};
}

Route ServedExports::route(const Caller& caller, std::string_view path) const {
  Inquiry inquiry(names_);
  const std::shared_lock lock(mutex_);
  return {judge(caller, path, inquiry).lane(), inquiry.to_learn()};
}

Explanation ServedExports::explain(const Address& client, std::string_view path) const {
  Inquiry inquiry(names_);
  const std::shared_lock lock(mutex_);
  const Verdict verdict = judge({.peer = client, .any_port = true}, path, inquiry);
  Explanation explanation{.export_path = verdict.served ? verdict.served->entry.path : ""};
  if (verdict.rule != nullptr) {
    explanation.rule = *verdict.rule;
    explanation.options = verdict.served->entry.options_text(*verdict.rule);
  }
  if (verdict.denial) {
    explanation.reason = verdict.denial->reason;
    explanation.why = verdict.denial->why;
  }
  return explanation;
}

}  // namespace rpcrdma::storage
