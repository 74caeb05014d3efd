#include "client/v4/protocol.hpp"

#include <algorithm>

#include "client/v3/protocol.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// How often a call is tried with state that the server has granted and then disowned. A
/// write of queued data goes on after that, with a pause before each try.
constexpr int kMaxStateTries = 4;
constexpr Duration kStateRetryDelay = std::chrono::seconds(1);

/// How often an unlock may overtake a call before that goes under its open's state id.
constexpr int kMaxOvertakings = 2;

/// The data that fits in a session's message beside the rest of a READ or WRITE, in whole pages.
std::size_t data_within(std::uint32_t message_size) {
  constexpr std::size_t kOverhead = 768;
  constexpr std::size_t kPage = 4096;
  return (message_size - kOverhead) / kPage * kPage;
}

}  // namespace

V4Protocol::V4Protocol(AsyncRpcClient& rpc_client, std::unique_ptr<ClientState> client_state,
                       const ServerTraits& traits)
    : rpc_client_(rpc_client),
      client_state_(std::move(client_state)),
      session_(client_state_->session),
      opens_(client_state_->state.opens()),
      locks_(client_state_->state.locks()),
      traits_(traits),
      side_programs_(v3::make_protocol(rpc_client, traits.limits, session_.settings().timeout_error,
                                       session_.settings().logger)),
      read_size_(rpc_client.clock(), TransferSize::Direction::read, traits.limits.read_size,
                 session_.settings().logger),
      write_size_(rpc_client.clock(), TransferSize::Direction::write, traits.limits.write_size,
                  session_.settings().logger) {}

Limits V4Protocol::limits() const {
  return {std::min(read_size_.get(), data_within(session_.limits().maxresponsesize)),
          std::min(write_size_.get(), data_within(session_.limits().maxrequestsize)),
          traits_.limits.file_size};
}

Features V4Protocol::features() const {
  const bool newest = session_.minor_version() >= 2;
  return {.checked_open = true,
          .umask = newest && traits_.supported.has(wire::Attribute::mode_umask),
          .locks = true,
          .seek = newest,
          .space_changes = newest,
          .copy = newest,
          .xattrs = newest && traits_.supported.has(wire::Attribute::xattr_support)};
}

TimePoint V4Protocol::last_heard() const {
  return std::max(session_.last_heard(), side_programs_->last_heard());
}

void V4Protocol::shut_down() {
  session_.stop();
  rpc_client_.close();
}

AsyncResult<CompoundResult> V4Protocol::ask(const Caller& caller, Compound& compound) {
  const CallOptions options{.for_queued_data = compound.purpose() == wire::Opcode::commit &&
                                               session_.keeps_data_of(caller)};
  FileResult<CompoundResult> answer = co_await session_.call(caller, compound, options);
  if (answer && !answer->ok()) {
    co_return answer->failure();
  }
  co_return answer;
}

AsyncResult<CompoundResult> V4Protocol::ask_through(Through through, const Builder& build,
                                                    Fence fence) {
  StateManager& state = client_state_->state;
  const Caller& caller = through.writer != nullptr ? *through.writer : *through.reader;
  const bool queued = through.reader == nullptr && session_.keeps_data_of(caller);
  CallOptions options{.fence = std::move(fence), .for_queued_data = queued};
  int overtakings = 0;
  for (int tries = 0; tries < kMaxStateTries || queued;) {
    const StateManager::Use to_read{wire::kShareRead, overtakings < kMaxOvertakings};
    const StateManager::Use to_write{wire::kShareWrite, overtakings < kMaxOvertakings, queued};
    options.revision = session_.revision();
    FileResult<HeldStateid> reading = HeldStateid();
    FileResult<HeldStateid> writing = HeldStateid();
    if (through.reader != nullptr) {
      reading = co_await state.select_stateid(*through.reader, to_read);
    }
    if (reading && through.writer != nullptr) {
      writing = co_await state.select_stateid(*through.writer, to_write);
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
      return stateid != HeldStateid() && !state.relies_on(stateid);
    };
    if (was_given_up(*reading) || was_given_up(*writing)) {
      ++overtakings;
      continue;
    }
    ++tries;
    answer = FileError{};
    if (through.reader != nullptr && through.writer != nullptr) {
      co_await state.test_stateids(caller);  // The answer does not say which of the two it was.
    } else {
      locks_.revoke(through.reader != nullptr ? *reading : *writing, "the server has revoked it");
    }
    if (queued && tries >= kMaxStateTries) {
      session_.busy_log().note(tries * kStateRetryDelay, "an error about state that it granted");
      co_await session_.pause(nullptr, kStateRetryDelay);
    }
  }
  co_return FileError{EIO};
}

}  // namespace rpcrdma::client::v4
