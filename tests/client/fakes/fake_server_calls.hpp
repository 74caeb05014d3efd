#pragma once

// How the fake server delays and delivers a call.

#include <gtest/gtest.h>

#include "fake_server.hpp"

namespace rpcrdma::client {

using namespace std::chrono_literals;

template <typename Value>
struct FakeServer::Exchange {
  std::string name;
  FileHandle file;
  Work<Value> work;
  Fence fence;
  Condition answered;
  std::optional<FileResult<Value>> answer;
};

template <typename Value>
AsyncResult<Value> FakeServer::call(std::string name, const Caller& caller, FileHandle file,
                                    Work<Value> work, Fence fence) {
  ++calls[name];
  const std::shared_ptr<Exchange<Value>> exchange(
      new Exchange<Value>{name, file, std::move(work), std::move(fence), Condition(clock_)});
  network_.spawn(deliver(exchange));
  co_await exchange->answered.wait(caller.interruption, timeout);
  if (!exchange->answer) {
    co_return FileError{interrupted(caller.interruption) ? EINTR : ETIMEDOUT};
  }
  co_return std::move(*exchange->answer);
}

template <typename Value>
Async<void> FakeServer::deliver(std::shared_ptr<Exchange<Value>> exchange) {
  Condition never(clock_);
  co_await never.wait(nullptr, delay());
  while (!closed_ && (stalled == "all" || stalled == exchange->name)) {
    co_await never.wait(nullptr, 50ms + delay());
  }
  FileResult<Value> answer = FileError{closed_ ? ESHUTDOWN : ESTALE};
  if (errors.contains(exchange->name)) {
    answer = FileError{errors[exchange->name]};
  } else if (!closed_ && files.contains(exchange->file)) {
    answer = exchange->work(files.at(exchange->file));
  }
  co_await never.wait(nullptr, delay());
  last_heard_ = clock_.now();
  exchange->answer.emplace(std::move(answer));
  exchange->answered.notify_all();
  exchange->fence.reset();
}

}  // namespace rpcrdma::client
