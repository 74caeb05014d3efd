#include "client/v4/ops/compound_runner.hpp"

#include <chrono>
#include <cstdint>
#include <utility>

namespace rpcrdma::client::v4 {
namespace {

/// How often a call is tried with a stateid that the server has granted and then rejected. A write
/// of queued data goes on after that, with a pause before each try.
constexpr int kMaxStateTries = 4;

constexpr Duration kStateRetryDelay = std::chrono::seconds(1);

/// How often an unlock may overtake a call and invalidate its lock stateid, before the call uses
/// its open stateid instead.
constexpr int kMaxOvertakings = 2;

}  // namespace

AsyncResult<CompoundResult> CompoundRunner::call(const Caller& caller, Compound& compound) {
  const CallOptions options{.for_queued_data = compound.purpose() == wire::Opcode::commit &&
                                               session_.sends_queued_data(caller)};
  FileResult<CompoundResult> answer = co_await session_.call(caller, compound, options);
  if (answer && !answer->ok()) {
    co_return answer->failure();
  }
  co_return answer;
}

Async<void> CompoundRunner::claim_opens(const Caller& caller, const FileHandle& file) {
  if (state_.delegations().find_usable(file, wire::kShareRead)) {
    const CallOptions options;
    co_await state_.opens().claim_all(caller, file, options);
  }
}

AsyncResult<CompoundResult> CompoundRunner::call_with_stateids(IoCallers callers,
                                                               const Builder& build, Fence fence) {
  const Caller& caller = callers.writer != nullptr ? *callers.writer : *callers.reader;
  const bool queued = callers.reader == nullptr && session_.sends_queued_data(caller);
  CallOptions options{.fence = std::move(fence), .for_queued_data = queued};
  int overtakings = 0;
  for (int tries = 0; tries < kMaxStateTries || queued;) {
    const StateManager::Use to_read{wire::kShareRead, overtakings < kMaxOvertakings};
    const StateManager::Use to_write{wire::kShareWrite, overtakings < kMaxOvertakings, queued};
    options.revision = session_.revision();
    FileResult<HeldStateid> reading = HeldStateid();
    FileResult<HeldStateid> writing = HeldStateid();
    if (callers.reader != nullptr) {
      reading = co_await state_.select_stateid(*callers.reader, to_read);
    }
    if (reading && callers.writer != nullptr) {
      writing = co_await state_.select_stateid(*callers.writer, to_write);
    }
    if (!reading || !writing) {
      co_return reading ? writing.error() : reading.error();
    }
    const std::uint32_t room = session_.limits().maxrequestsize;
    Compound compound = build(reading->value, writing->value);
    FileResult<CompoundResult> answer = co_await session_.call(caller, compound, options);
    if (!answer || answer->ok()) {
      co_return answer;
    }
    // The call was built for a session that a smaller one has replaced.
    if (answer->status() == Status::req_too_big && session_.limits().maxrequestsize < room) {
      continue;
    }
    if (!is_stateid_error(answer->status())) {
      co_return answer->failure();
    }
    if (options.revision != session_.revision()) {
      continue;
    }
    const auto was_given_up = [&](const HeldStateid& stateid) {
      return stateid != HeldStateid() && !state_.relies_on(stateid);
    };
    if (was_given_up(*reading) || was_given_up(*writing)) {
      ++overtakings;
      continue;
    }
    ++tries;
    answer = FileError{};
    if (callers.reader != nullptr && callers.writer != nullptr) {
      co_await state_.test_stateids(caller);  // The error does not say which stateid was bad.
    } else {
      state_.revoke(callers.reader != nullptr ? *reading : *writing);
    }
    if (queued && tries >= kMaxStateTries) {
      session_.busy_log().note(tries * kStateRetryDelay, "an error about state that it granted");
      co_await session_.pause(nullptr, kStateRetryDelay);
    }
  }
  co_return FileError{EIO};
}

}  // namespace rpcrdma::client::v4
