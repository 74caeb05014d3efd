#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace rpcrdma::fabric::soft {

/// Bytes that wait for the stream. It keeps its storage, and starts from the front once it is
/// empty.
class OutputBuffer {
 public:
  bool empty() const { return begin_ == end_; }
  std::size_t size() const { return end_ - begin_; }
  std::span<std::byte> bytes() { return {storage_.data() + begin_, size()}; }

  /// The pages stay untouched until they are needed.
  void reserve(std::size_t count) { storage_.reserve(count); }

  /// Room for `count` more bytes, of which commit() keeps those that were filled.
  std::span<std::byte> prepare(std::size_t count) {
    if (storage_.size() - end_ < count) [[unlikely]] {
      storage_.resize(end_ + count);
    }
    return {storage_.data() + end_, count};
  }

  void commit(std::size_t count) { end_ += count; }

  void add(std::span<const std::byte> more) {
    std::copy_n(more.data(), more.size(), prepare(more.size()).data());
    commit(more.size());
  }

  void consume(std::size_t count) {
    begin_ += count;
    if (empty()) {
      begin_ = end_ = 0;
    }
  }

 private:
  std::vector<std::byte> storage_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace rpcrdma::fabric::soft
