#include "admin/ctl/bench.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <vector>

#include "admin/bench/workload.hpp"
#include "admin/ctl/bench_report.hpp"
#include "admin/ctl/client_command.hpp"
#include "admin/doctor/connect_checks.hpp"
#include "support/errors.hpp"
#include "support/quantities.hpp"
#include "support/wording.hpp"

namespace rpcrdma::ctl {
namespace {

using diagnosis::kMaxTransferSize;
using diagnosis::TransferDirection;
using diagnosis::Workload;

constexpr std::size_t kMaxBenchDepth = 1024;

constexpr std::array<Workload, 6> kDefaultWorkloads{
    {{std::nullopt, 0, 1},
     {std::nullopt, 0, 64},
     {TransferDirection::write, 4096, 32},
     {TransferDirection::read, 4096, 32},
     {TransferDirection::write, kMaxTransferSize, 8},
     {TransferDirection::read, kMaxTransferSize, 8}}};

struct BenchPlan {
  std::vector<Workload> workloads;
  Duration duration{};
  bool may_skip = true;  ///< The user did not ask for any transfer by name or size.
};

class Bench {
 public:
  Bench(diagnosis::SyncClient& client, const BenchPlan& plan, BenchReport& report)
      : client_(client), plan_(plan), report_(report) {}

  Result<void> run() {
    Result<void> result = set_up();
    for (auto next = plan_.workloads.begin(); result && next != plan_.workloads.end(); ++next) {
      result = run_workload(*next);
    }
    const Result<void> removed = target_ ? target_->clean_up() : Result<void>();
    if (!result && !removed) {
      Error both = result.error();
      both.message += "; " + removed.error().message;
      return both;
    }
    return result ? removed : result;
  }

 private:
  static Error error_from(const diagnosis::Finding& finding) {
    return {ErrorCode::unreachable, finding.number, finding.sentence()};
  }

  Result<void> set_up() {
    for (const auto check : {diagnosis::check_connect, diagnosis::check_rpc}) {
      if (const diagnosis::Finding finding = check(client_); finding.failed()) {
        return error_from(finding);
      }
    }
    std::optional<diagnosis::OpenExport> exported;
    if (!client_.url().path.empty()) {
      const auto opened = diagnosis::open_export(client_);
      if (!opened) {
        return error_from(opened.error());
      }
      exported = *opened;
    }
    if (std::ranges::any_of(plan_.workloads, [](const Workload& each) { return each.size > 0; })) {
      auto chosen = diagnosis::choose_target(client_, exported);
      if (chosen) {
        target_ = std::move(*chosen);
      } else if (chosen.error().code == ErrorCode::program_unavailable) {
        why_no_target_ = chosen.error().message;
      } else {
        return chosen.error();
      }
    }
    report_.begin(client_.connection(), target_.get());
    return {};
  }

  std::optional<std::string> why_unavailable(const Workload& workload) const {
    if (!workload.direction) {
      return std::nullopt;
    }
    if (!target_) {
      return why_no_target_;
    }
    // Without a scratch file the server refuses every write, and their rate would be misleading.
    if (workload.direction == TransferDirection::write && !target_->verifies()) {
      return target_->description();
    }
    if (const std::size_t limit = target_->max_size(*workload.direction); workload.size > limit) {
      return fmt::format("at most {} can be moved with {}", format_bytes(limit),
                         target_->description());
    }
    return std::nullopt;
  }

  Result<void> run_workload(const Workload& workload) {
    if (const auto reason = why_unavailable(workload)) {
      if (!plan_.may_skip) {
        return Error{ErrorCode::invalid_argument, EOPNOTSUPP,
                     fmt::format("cannot {}: {}", operation_name(workload), *reason)};
      }
      report_.skip(workload, *reason);
      return {};
    }
    const auto measured = diagnosis::measure(client_, target_.get(), workload, plan_.duration,
                                             [&](const diagnosis::Measurement& so_far) {
                                               report_.progress(workload, so_far, plan_.duration);
                                             });
    if (measured) {
      report_.add(workload, *measured);
      return {};
    }
    Error error = measured.error();
    if (error.code != ErrorCode::cancelled) {
      error.message = fmt::format("{} failed: {}; `rpcrdmactl doctor` looks for the cause",
                                  operation_name(workload), error.message);
    }
    return error;
  }

  diagnosis::SyncClient& client_;
  const BenchPlan& plan_;
  BenchReport& report_;
  std::unique_ptr<diagnosis::TransferTarget> target_;
  std::string why_no_target_;
};

class BenchCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    syntax.required_argument("URL", url_, "SCHEME://HOST[:PORT][/EXPORT]");
    syntax.option("--op", "NAME", operation_, "Only null, read or write (all three)");
    syntax.option("-s,--size", "BYTES", size_, "Of each read or write, up to 1M (4K, and 1M)");
    syntax.option("-d,--depth", "COUNT", depth_, "Calls kept waiting, up to 1024 (from 1 to 64)");
    syntax.option("-t,--duration", "SECONDS", duration_, "Of each measurement (2)");
    flags_.declare(syntax);
    syntax.flag("--json", json_, "Print one JSON object");
    syntax.examples(
        "  rpcrdmactl bench rdma://server                        empty, small and large calls\n"
        "  rpcrdmactl bench rdma://server --op null -d 1         the time of a round trip\n"
        "  rpcrdmactl bench rdma://server/srv/data -s 1M -t 10   any NFS server, given an export");
  }

  ExitCode run() override {
    const Result<Url> url = Url::parse(url_);
    const auto options = url ? flags_.options() : url.error();
    const auto plan = options ? make_plan() : options.error();
    if (!plan) {
      return fail(plan.error().message, ExitCode::usage);
    }
    return run_interruptible([&](diagnosis::LoopRunner& runner) {
      diagnosis::SyncClient client(runner, *url, *options);
      BenchReport report(*url, json_);
      return report.finish(Bench(client, *plan, report).run());
    });
  }

 private:
  /// The default workloads, with the command line's size, depth and operation applied.
  Result<BenchPlan> make_plan() const {
    const auto duration = seconds_option("duration", duration_, std::chrono::seconds(2));
    if (!duration) {
      return duration.error();
    }
    const std::uint64_t size = size_ ? parse_size(*size_).value_or(0) : 0;
    if (size_ && (size == 0 || size > kMaxTransferSize)) {
      return invalid_argument("bad size '" + *size_ + "': give from 1 byte to 1M, such as 64K");
    }
    const std::uint64_t depth = depth_ ? parse_count(*depth_).value_or(0) : 0;
    if (depth_ && (depth == 0 || depth > kMaxBenchDepth)) {
      return invalid_argument(
          fmt::format("bad depth '{}': give from 1 to {}", *depth_, kMaxBenchDepth));
    }
    if (size_ && operation_ == "null") {
      return invalid_argument("a null call has no size; leave out --size, or use --op read");
    }
    BenchPlan plan{.duration = *duration, .may_skip = !operation_ && !size_};
    for (Workload workload : kDefaultWorkloads) {
      const bool is_wanted = operation_ ? operation_ == operation_name(workload)
                                        : !size_ || workload.direction.has_value();
      if (size_) {
        workload.size = size;
        workload.depth = size < (std::size_t{64} << 10) ? 32 : 8;
      }
      workload.depth = depth_ ? depth : workload.depth;
      if (is_wanted && std::ranges::count(plan.workloads, workload) == 0) {
        plan.workloads.push_back(workload);
      }
    }
    if (plan.workloads.empty()) {
      return invalid_argument("bad op '" + *operation_ + "': give null, read or write");
    }
    return plan;
  }

  std::string url_;
  CommandSyntax::Value operation_;
  CommandSyntax::Value size_;
  CommandSyntax::Value depth_;
  CommandSyntax::Value duration_;
  ConnectionFlags flags_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace rpcrdma::ctl
