#include "server/dispatch.hpp"

#include <fmt/core.h>

#include <functional>

#include "nfs/mount3.hpp"

namespace rpcrdma::server {
namespace {

storage::Route route_of(const Backend& backend, const Job& job) {
  XdrReader arguments(job.request.arguments());
  switch (job.steps.subject) {
    case Subject::handle:
      return backend.store->route(job.caller, arguments.get_opaque(storage::kMaxHandleSize));
    case Subject::path:
      return backend.store->route_mount(job.caller, arguments.get_string(nfs::mount3::kMaxPath));
    case Subject::none:
      break;
  }
  return {};
}

/// Those who wait for one answer share a lane, and so a thread.
std::uint64_t lane_of(const storage::Question& question) {
  return std::hash<std::string>()(question.client.to_string() + question.to_string());
}

void run_job(Backend& backend, Job& job) {
  if (backend.local_peers) {
    if (const auto verdict = backend.local_peers->check(job.request); !verdict) {
      return job.steps.turn_away(job.request, verdict.error());
    }
  }
  job.steps.run({*backend.store, job.caller, job.request, job.room});
}

void tell_to_retry(Backend& backend, Job& job, std::string_view reason, std::string_view why) {
  backend.refusals.write(job.caller.peer, reason, why);
  job.steps.turn_away(job.request, {EAGAIN});
}

bool run_at_once(Backend& backend, Job& job) {
  return job.steps.run_at_once &&
         (!backend.local_peers || backend.local_peers->has_admitted(job.request)) &&
         job.steps.run_at_once({*backend.store, job.caller, job.request, job.room});
}

void enqueue(Backend& backend, Job job) {
  using Turn = WorkerPool::Turn;
  // A waiting call holds a credit and memory, which calls to other exports need. A mount holds
  // next to nothing, and its protocol has no way to say "later".
  const auto patience = job.steps.subject == Subject::handle ? WorkerPool::Patience::until_stalled
                                                             : WorkerPool::Patience::endless;
  const storage::Route route = route_of(backend, job);
  if (!route.question) {
    return backend.workers.submit(route.lane, patience,
                                  [&backend, held = std::move(job)](Turn turn) mutable {
                                    if (turn == Turn::run) {
                                      return run_job(backend, held);
                                    }
                                    tell_to_retry(backend, held, "export_busy",
                                                  "calls to its export are not finishing, so it "
                                                  "must try again; check that file system");
                                  });
  }
  const storage::Question& wanted = *route.question;
  backend.lookups.submit(
      lane_of(wanted), patience,
      [&backend, question = wanted, held = std::move(job)](Turn turn) mutable {
        if (turn == Turn::run) {
          backend.store->learn(question);
          return enqueue(backend, std::move(held));
        }
        tell_to_retry(
            backend, held, "lookup_failed",
            fmt::format("looking up {} is slow, so it must try again; check that with getent",
                        question.to_string()));
      });
}

}  // namespace

void dispatch(Backend& backend, const Steps& steps, Request request) {
  const bool any_port = request.transport() == Transport::rdma && !backend.rdma_secure;
  storage::Caller caller{request.peer(), request.credentials(), any_port};
  Job job{steps, std::move(request), std::move(caller)};
  if (!run_at_once(backend, job)) {
    enqueue(backend, std::move(job));
  }
}

}  // namespace rpcrdma::server
