#include "admin/bench/workload.hpp"

#include <chrono>
#include <limits>

#include "nfs/v3/procedures.hpp"

namespace rpcrdma::diagnosis {
namespace {

using Clock = std::chrono::steady_clock;

/// Keeps a number of calls waiting, until its time is up and the last has ended.
class Series {
 public:
  Series(Session& session, Partner* partner, const Workload& workload,
         const OnProgress& on_progress)
      : session_(session),
        partner_(partner),
        workload_(workload),
        on_progress_(on_progress),
        ticker_(session.driver().loop()) {}

  Result<Measurement> run(Duration duration) {
    const std::uint64_t reconnects = session_.link().reconnects;
    began_ = Clock::now();
    last_call_by_ = began_ + duration;
    tick();
    while (waiting_ < workload_.depth) {
      send();
    }
    const auto waited = session_.driver().run_until([this] { return waiting_ == 0 || failure_; });
    if (!waited) {
      give_up(waited.error());
    }
    if (failure_) {
      session_.renew();  // The handlers of the calls that still wait point at this object.
      return *failure_;
    }
    measured_.reconnects = session_.link().reconnects - reconnects;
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
    Call call = workload_.direction ? partner_->make_call(transfer(number))
                                    : nfs::make_call<nfs::v3::Null>({});
    session_.client().call(std::move(call),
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
      return give_up(reply.error());
    }
    if (workload_.direction) {
      if (const Result<void> good = partner_->check(transfer(number), reply); !good) {
        return give_up(good.error());
      }
    }
    measured_.latencies.add(now - sent);
    measured_.elapsed = now - began_;
    if (now < last_call_by_) {
      send();
    } else if (waiting_ == 0) {
      session_.driver().loop().stop();
    }
  }

  /// One timer watches all the calls, so that their own cost no more than a mount's.
  void tick() {
    ticker_.start(kTick, [this] {
      if (Clock::now() - began_ - measured_.elapsed > session_.patience()) {
        return give_up({ErrorCode::timed_out, ETIMEDOUT,
                        "the server gave no reply in " + in_seconds(session_.patience())});
      }
      if (on_progress_) {
        on_progress_(measured_);
      }
      tick();
    });
  }

  void give_up(const Error& error) {
    failure_ = failure_.value_or(error);
    session_.driver().loop().stop();
  }

  Session& session_;
  Partner* partner_;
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

Result<Measurement> run_series(Session& session, Partner* partner, const Workload& workload,
                               Duration duration, const OnProgress& on_progress) {
  constexpr std::uint64_t kAnyNumber = std::numeric_limits<std::uint64_t>::max();
  if (workload.direction) {
    if (auto ready = partner->prepare(*workload.direction, workload.size, kAnyNumber); !ready) {
      return ready.error();
    }
  }
  return Series(session, partner, workload, on_progress).run(duration);
}

}  // namespace

Result<Measurement> measure(Session& session, Partner* partner, const Workload& workload,
                            Duration duration, const OnProgress& on_progress) {
  // Credits and registered memory grow with demand.
  if (auto warm = run_series(session, partner, workload, duration / 10, {}); !warm) {
    return warm;
  }
  Result<Measurement> measured = run_series(session, partner, workload, duration, on_progress);
  if (measured && workload.direction == Direction::write) {
    if (const Result<void> same = partner->read_back(); !same) {
      return same.error();
    }
  }
  return measured;
}

}  // namespace rpcrdma::diagnosis
