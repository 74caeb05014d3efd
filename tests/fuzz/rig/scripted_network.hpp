#pragma once

#include <algorithm>
#include <cerrno>
#include <utility>

#include "fuzz/rig/fuzz.hpp"
#include "lib/fabric/stream.hpp"

namespace rpcrdma::fuzz {

/// A network with one stream, whose far end is the fuzz target. It must outlive that stream.
class ScriptedNetwork final : public fabric::Network {
 public:
  /// In turn, each of `cuts` limits a read or write to its square, unless it is 0.
  explicit ScriptedNetwork(Bytes cuts) : cuts_(cuts) {}

  Result<std::unique_ptr<fabric::Stream>, Fault> connect(const Address&,
                                                         const fabric::PathOptions&) override {
    return std::unique_ptr<fabric::Stream>(std::make_unique<NearEnd>(*this));
  }

  Result<std::unique_ptr<fabric::Listener>, Fault> listen(
      const Address&, const fabric::PathOptions&,
      fabric::ListenerEvents<fabric::Stream> events) override {
    on_connection_ = std::move(events.on_connection);
    return std::unique_ptr<fabric::Listener>();
  }

  Result<std::unique_ptr<fabric::Stream>, Fault> adopt(fabric::DetachedConnection&) override {
    return std::unique_ptr<fabric::Stream>(std::make_unique<NearEnd>(*this));
  }

  /// Calls the listener, or accepts the connect.
  void open() {
    if (on_connection_) {
      on_connection_(std::make_unique<NearEnd>(*this));
    } else {
      observer_->on_connected();
    }
  }

  void feed(Bytes bytes) { input_ += text_of(bytes); }

  /// The last `size` bytes that were fed have yet to arrive.
  void hold_back(std::size_t size) { held_back_ = size; }

  void hang_up() {
    held_back_ = 0;
    has_hung_up_ = true;
  }

  /// Tells the observer of one thing that it waits for. False if there is none.
  bool notify() {
    if (observer_ != nullptr && wants_to_write_) {
      observer_->on_writable();
    } else if (observer_ != nullptr && wants_to_read_ && (arrived() > 0 || has_hung_up_)) {
      observer_->on_readable();
    } else {
      return false;
    }
    require(++notices_ < kMaxNotices, "the stream's owner does not spin");
    return true;
  }

  bool is_closed() const { return observer_ == nullptr; }
  Bytes output() const { return bytes_of(output_); }

 private:
  /// Later ones are whole, or a large frame would take seconds.
  static constexpr std::size_t kMaxCuts = 200;
  static constexpr std::size_t kMaxNotices = 10'000;

  class NearEnd final : public fabric::Stream {
   public:
    explicit NearEnd(ScriptedNetwork& network) : network_(network) {}
    ~NearEnd() override { network_.observer_ = nullptr; }

    void observe(fabric::StreamObserver& observer) override { network_.observer_ = &observer; }
    void want(bool readable, bool writable) override {
      network_.wants_to_read_ = readable;
      network_.wants_to_write_ = writable;
    }
    Result<std::size_t, Fault> read(std::span<const iovec> into) override {
      return network_.read(into);
    }
    Result<std::size_t, Fault> write(std::span<const iovec> from) override {
      return network_.write(from);
    }
    void close(fabric::CloseMode) override { network_.observer_ = nullptr; }
    std::unique_ptr<fabric::DetachedConnection> detach() override {
      return std::make_unique<fabric::DetachedConnection>();
    }
    Address local() const override { return {}; }
    Address peer() const override { return {}; }

   private:
    ScriptedNetwork& network_;
  };

  std::size_t arrived() const {
    const std::size_t unread = input_.size() - read_;
    return unread - std::min(unread, held_back_);
  }

  std::size_t next_cut() {
    const std::size_t root = cuts_.empty() || ++turns_ > kMaxCuts
                                 ? 0
                                 : std::to_integer<std::size_t>(cuts_[turns_ % cuts_.size()]);
    return root == 0 ? SIZE_MAX : root * root;
  }

  Result<std::size_t, Fault> read(std::span<const iovec> into) {
    if (arrived() == 0 && has_hung_up_) {
      return Fault{Reason::peer_closed, ECONNABORTED, "the peer closed the connection"};
    }
    const std::size_t limit = std::min(arrived(), next_cut());
    std::size_t done = 0;
    for (const iovec& piece : into) {
      done += input_.copy(static_cast<char*>(piece.iov_base), std::min(piece.iov_len, limit - done),
                          read_ + done);
    }
    read_ += done;
    return done;
  }

  std::size_t write(std::span<const iovec> from) {
    const std::size_t limit = next_cut();
    std::size_t done = 0;
    for (const iovec& piece : from) {
      const std::size_t size = std::min(piece.iov_len, limit - done);
      output_.append(static_cast<const char*>(piece.iov_base), size);
      done += size;
    }
    return done;
  }

  Bytes cuts_;
  Function<void(std::unique_ptr<fabric::Stream>)> on_connection_;
  fabric::StreamObserver* observer_ = nullptr;
  std::string input_;
  std::string output_;
  std::size_t read_ = 0;
  std::size_t held_back_ = 0;
  std::size_t turns_ = 0;
  std::size_t notices_ = 0;
  bool wants_to_read_ = false;
  bool wants_to_write_ = false;
  bool has_hung_up_ = false;
};

}  // namespace rpcrdma::fuzz
