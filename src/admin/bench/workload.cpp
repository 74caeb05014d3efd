#include "admin/bench/workload.hpp"

#include <chrono>
#include <limits>

#include "nfs/v3/procedures.hpp"

namespace rpcrdma::diagnosis {
namespace {

using Clock = std::chrono::steady_clock;

/// Keeps `depth` calls outstanding until the duration is over, then waits for the last reply.
class WorkloadRun {
 public:
  WorkloadRun(SyncClient& client, TransferTarget* target, const Workload& workload,
              const OnProgress& on_progress)
      : client_(client),
        target_(target),
        workload_(workload),
        on_progress_(on_progress),
        ticker_(client.runner().loop()) {}

  Result<Measurement> run(Duration duration) {
    const std::uint64_t reconnects = client_.connection().reconnects;
    began_ = Clock::now();
    last_call_by_ = began_ + duration;
    tick();
    while (waiting_ < workload_.depth) {
      send();
    }
    const auto waited = client_.runner().run_until([this] { return waiting_ == 0 || failure_; });
    if (!waited) {
      stop_with(waited.error());
    }
    if (failure_) {
      client_.reset();  // Cancels the outstanding calls, whose handlers point at this object.
      return *failure_;
    }
    measured_.reconnects = client_.connection().reconnects - reconnects;
    return std::move(measured_);
  }

 private:
  static constexpr Duration kTick = std::chrono::milliseconds(200);

  Transfer transfer(std::uint64_t number) const {
    return {*workload_.direction, workload_.size, number};
  }

  void send() {
    const std::uint64_t number = sent_++;
    ++waiting_;
    Call call = workload_.direction ? target_->make_call(transfer(number))
                                    : nfs::make_call<nfs::v3::Null>({});
    client_.rpc_client().call(std::move(call),
                              [this, number, sent = Clock::now()](const Result<Reply>& reply) {
                                on_reply(number, sent, reply);
                              });
  }

  void on_reply(std::uint64_t number, TimePoint sent, const Result<Reply>& reply) {
    const TimePoint now = Clock::now();
    --waiting_;
    if (failure_) {
      return;
    }
    if (!reply) {
      return stop_with(reply.error());
    }
    if (workload_.direction) {
      if (const Result<void> good = target_->check(transfer(number), reply); !good) {
        return stop_with(good.error());
      }
    }
    measured_.latencies.add(now - sent);
    measured_.elapsed = now - began_;
    if (now < last_call_by_) {
      send();
    } else if (waiting_ == 0) {
      client_.runner().loop().stop();
    }
  }

  /// One timer detects the timeout for all calls. A deadline on each call would add a cost that a
  /// mount's calls do not have.
  void tick() {
    ticker_.start(kTick, [this] {
      if (Clock::now() - began_ - measured_.elapsed > client_.timeout()) {
        return stop_with({ErrorCode::timed_out, ETIMEDOUT,
                          "the server gave no reply in " + in_seconds(client_.timeout())});
      }
      if (on_progress_) {
        on_progress_(measured_);
      }
      tick();
    });
  }

  void stop_with(const Error& error) {
    failure_ = failure_.value_or(error);
    client_.runner().loop().stop();
  }

  SyncClient& client_;
  TransferTarget* target_;
  const Workload& workload_;
  const OnProgress& on_progress_;
  TimePoint began_;
  TimePoint last_call_by_;
  std::uint64_t sent_ = 0;
  std::size_t waiting_ = 0;
  Measurement measured_;
  std::optional<Error> failure_;
  Timer ticker_;
};

Result<Measurement> run_for(SyncClient& client, TransferTarget* target, const Workload& workload,
                            Duration duration, const OnProgress& on_progress) {
  constexpr std::uint64_t kAnyNumber = std::numeric_limits<std::uint64_t>::max();
  if (workload.direction) {
    if (auto ready = target->prepare(*workload.direction, workload.size, kAnyNumber); !ready) {
      return ready.error();
    }
  }
  return WorkloadRun(client, target, workload, on_progress).run(duration);
}

}  // namespace

Result<Measurement> measure(SyncClient& client, TransferTarget* target, const Workload& workload,
                            Duration duration, const OnProgress& on_progress) {
  // Warm up first: credits and registered memory grow with demand.
  if (auto warm = run_for(client, target, workload, duration / 10, {}); !warm) {
    return warm;
  }
  Result<Measurement> measured = run_for(client, target, workload, duration, on_progress);
  if (measured && workload.direction == TransferDirection::write) {
    if (const Result<void> same = target->read_back(); !same) {
      return same.error();
    }
  }
  return measured;
}

}  // namespace rpcrdma::diagnosis
