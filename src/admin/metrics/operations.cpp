#include "admin/metrics/operations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <numeric>
#include <tuple>

#include "admin/probe/protocol.hpp"
#include "nfs/v3/acl_hints.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/nfsacl.hpp"
#include "nfs/v3/procedures.hpp"
#include "nfs/v4/compound.hpp"

namespace rpcrdma::control {
namespace {

struct NamedProcedure {
  std::uint32_t program;
  std::uint32_t version;
  std::uint32_t procedure;
  std::string_view name;
};

/// The lock manager, RFC 1813 appendix II.
constexpr std::uint32_t kNlmProgram = 100021;
constexpr std::uint32_t kNlmVersion = 4;

/// The procedures that have no type with a kName.
constexpr std::array<NamedProcedure, 11> kOtherProcedures{{
    {nfs::v4::kProgram, nfs::v4::kVersion, 0, "V4_NULL"},
    {nfs::acl3::kProgram, nfs::acl3::kVersion, 0, "ACL_NULL"},
    {nfs::acl_hints::kProgram, nfs::acl_hints::kVersion, 0, "HINTS_NULL"},
    {kNlmProgram, kNlmVersion, 0, "NLM_NULL"},
    {kNlmProgram, kNlmVersion, 1, "NLM_TEST"},
    {kNlmProgram, kNlmVersion, 2, "NLM_LOCK"},
    {kNlmProgram, kNlmVersion, 3, "NLM_CANCEL"},
    {kNlmProgram, kNlmVersion, 4, "NLM_UNLOCK"},
    {probe::kProgram, probe::kVersion, 0, "PROBE_NULL"},
    {probe::kProgram, probe::kVersion, probe::Source::kNumber, "PROBE_SOURCE"},
    {probe::kProgram, probe::kVersion, probe::Sink::kNumber, "PROBE_SINK"},
}};

template <typename... Procedures>
std::string_view name_among(const std::tuple<Procedures...>&, const ProcedureStatus& wanted) {
  const auto numbers = std::tuple(wanted.program, wanted.version, wanted.procedure);
  std::string_view name;
  ((name = numbers == std::tuple(Procedures::kProgram, Procedures::kVersion, Procedures::kNumber)
               ? Procedures::kName
               : name),
   ...);
  return name;
}

void add_up(ProcedureStatus& sum, const ProcedureStatus& more) {
  sum.calls += more.calls;
  sum.errors += more.errors;
  sum.argument_bytes += more.argument_bytes;
  sum.result_bytes += more.result_bytes;
  sum.latency.sum += more.latency.sum;
  std::ranges::transform(sum.latency.counts, more.latency.counts, sum.latency.counts.begin(),
                         std::plus());
}

}  // namespace

std::string operation_name(const ProcedureStatus& procedure) {
  const auto of_files = std::tuple_cat(
      nfs::v3::Procedures(), std::tuple<nfs::acl3::Getacl, nfs::acl3::Setacl,
                                        nfs::acl_hints::FindPlain, nfs::acl_hints::IdMapping>());
  if (const std::string_view name = name_among(of_files, procedure); !name.empty()) {
    return std::string(name);
  }
  if (const auto name = name_among(nfs::mount3::Procedures(), procedure); !name.empty()) {
    return fmt::format("MOUNT_{}", name);
  }
  for (const NamedProcedure& other : kOtherProcedures) {
    if (std::tie(other.program, other.version, other.procedure) ==
        std::tie(procedure.program, procedure.version, procedure.procedure)) {
      return std::string(other.name);
    }
  }
  // Both ends count each COMPOUND under its main operation.
  if (procedure.program == nfs::v4::kProgram && procedure.version == nfs::v4::kVersion) {
    return std::string(nfs::v4::name_of(static_cast<nfs::v4::Opcode>(procedure.procedure)));
  }
  return fmt::format("{}.{}.{}", procedure.program, procedure.version, procedure.procedure);
}

Json describe_operations(std::span<const ProcedureStatus> procedures) {
  // Both versions of NFS have a READ, and so on.
  std::vector<std::pair<std::string, ProcedureStatus>> merged;
  for (const ProcedureStatus& procedure : procedures) {
    std::string name = operation_name(procedure);
    const auto same =
        std::ranges::find_if(merged, [&](const auto& row) { return row.first == name; });
    if (same == merged.end()) {
      merged.emplace_back(std::move(name), procedure);
    } else {
      add_up(same->second, procedure);
    }
  }
  Json operations = Json::object();
  for (const auto& [name, procedure] : merged) {
    operations[name] = {{"calls", procedure.calls},
                        {"errors", procedure.errors},
                        {"argument_bytes", procedure.argument_bytes},
                        {"result_bytes", procedure.result_bytes},
                        {"seconds", procedure.latency.sum.count()},
                        {"histogram", procedure.latency.counts}};
  }
  return operations;
}

std::chrono::duration<double> latency_quantile(std::span<const std::uint64_t> buckets,
                                               double fraction) {
  using Seconds = std::chrono::duration<double>;
  double rank = fraction * std::accumulate(buckets.begin(), buckets.end(), 0.0);
  Seconds lower{};
  for (std::size_t bucket = 0; bucket < std::min(buckets.size(), LatencyHistogram::kBounds);
       ++bucket) {
    const Seconds upper = LatencyHistogram::upper_bound(bucket);
    const auto count = static_cast<double>(buckets[bucket]);
    if (count > 0 && rank <= count) {
      return lower + (upper - lower) * (rank / count);
    }
    rank -= count;
    lower = upper;
  }
  return lower;
}

}  // namespace rpcrdma::control
