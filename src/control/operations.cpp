#include "control/operations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <tuple>

#include "nfs/acl3.hpp"
#include "nfs/mount3.hpp"
#include "nfs/v3.hpp"

namespace rpcrdma::control {
namespace {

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

}  // namespace

std::string operation_name(const ProcedureStatus& procedure) {
  const auto of_files =
      std::tuple_cat(nfs::v3::Procedures(), std::tuple<nfs::acl3::Getacl, nfs::acl3::Setacl>());
  if (const std::string_view name = name_among(of_files, procedure); !name.empty()) {
    return std::string(name);
  }
  if (const auto name = name_among(nfs::mount3::Procedures(), procedure); !name.empty()) {
    return fmt::format("MOUNT_{}", name);
  }
  return fmt::format("{}.{}.{}", procedure.program, procedure.version, procedure.procedure);
}

Json describe_operations(std::span<const ProcedureStatus> procedures) {
  Json operations = Json::object();
  for (const ProcedureStatus& procedure : procedures) {
    operations[operation_name(procedure)] = {{"calls", procedure.calls},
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
