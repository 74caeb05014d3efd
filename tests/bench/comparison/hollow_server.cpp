// The do-nothing NFS server: every call succeeds at once, and no file is touched. It shows the most
// that the measuring client can reach, so it never sleeps, and uses none of our library.

#include <algorithm>
#include <cstring>
#include <vector>

#include "load.hpp"
#include "sockets.hpp"

namespace rpcrdma::comparison {
namespace {

constexpr std::uint32_t kMountProgram = 100005;
constexpr std::uint32_t kLastFragment = 0x80000000;
constexpr std::size_t kAttributeWords = 21;
constexpr std::size_t kHandleWords = 8;
constexpr std::size_t kRepliesPerWrite = 256;

enum class NfsProcedure : std::uint8_t {
  getattr = 1,
  lookup = 3,
  read = 6,
  write = 7,
  create = 8,
  remove = 12,
  commit = 21
};

std::uint32_t word_at(std::span<const std::byte> bytes, std::size_t index) {
  std::uint32_t word = 0;
  if (4 * (index + 1) > bytes.size()) {
    die("the do-nothing server got a call that is cut short");
  }
  std::memcpy(&word, &bytes[4 * index], sizeof word);
  return ntohl(word);
}

/// One reply: its words, and the length of the file data that follows them.
class HollowReply {
 public:
  explicit HollowReply(std::span<const std::byte> call) {
    words_.reserve(64);
    add({0, word_at(call, 0), 1, 0, 0, 0, 0});
    if (const std::uint32_t procedure = word_at(call, 5); procedure != 0) {
      add({0});
      if (word_at(call, 3) == kMountProgram) {
        add_handle();
        add({1, 1});
      } else {
        add_results(static_cast<NfsProcedure>(procedure), call);
      }
    }
    words_[0] = htonl(kLastFragment | static_cast<std::uint32_t>(4 * words_.size() - 4 + data_));
  }

  iovec head() { return {words_.data(), 4 * words_.size()}; }
  std::size_t data_size() const { return data_; }

 private:
  void add(std::initializer_list<std::uint32_t> words) {
    std::ranges::transform(words, std::back_inserter(words_), [](auto one) { return htonl(one); });
  }
  void add_handle() {
    add({4 * kHandleWords});
    words_.resize(words_.size() + kHandleWords);
  }
  void add_attributes(std::initializer_list<std::uint32_t> before) {
    add(before);
    add({1});
    words_.resize(words_.size() + kAttributeWords - 1);
  }

  /// RFC 1813 §3.3, with the attributes that a real server would send.
  void add_results(NfsProcedure procedure, std::span<const std::byte> call) {
    const std::size_t handle_at = 10 + word_at(call, 7) / 4;
    const auto count = [&] { return word_at(call, handle_at + 1 + kHandleWords + 2); };
    switch (procedure) {
      case NfsProcedure::getattr:
        return add_attributes({});
      case NfsProcedure::lookup:
        add_handle();
        add_attributes({1});
        return add_attributes({1});
      case NfsProcedure::read:
        data_ = std::min<std::size_t>(count(), kMebibyte);
        add_attributes({1});
        return add({count(), 0, count()});
      case NfsProcedure::write:
        add_attributes({0, 1});
        return add({count(), 0, 0, 0});
      case NfsProcedure::create:
        add({1});
        add_handle();
        add_attributes({1});
        return add_attributes({0, 1});
      case NfsProcedure::remove:
        return add_attributes({0, 1});
      case NfsProcedure::commit:
        add_attributes({0, 1});
        return add({0, 0});
    }
    die("the do-nothing server got a call that it does not know");
  }

  std::vector<std::uint32_t> words_;
  std::size_t data_ = 0;
};

bool send_replies(int socket, std::span<HollowReply> replies) {
  static std::vector<std::byte> contents(kMebibyte, std::byte{1});
  std::vector<iovec> pieces;
  for (HollowReply& reply : replies) {
    pieces.push_back(reply.head());
    pieces.push_back({contents.data(), reply.data_size()});
  }
  return replies.empty() || send_all(socket, pieces);
}

void answer_hollowly(int socket) {
  constexpr std::size_t kReadAhead = 16384;
  std::vector<std::byte> input(2 * kMebibyte);
  std::vector<HollowReply> replies;
  std::size_t filled = 0;
  do {
    replies.clear();
    // Little is read beyond the present call, so that next to nothing has to be moved down.
    const std::size_t awaited = filled >= 4 ? 4 + (word_at(input, 0) & ~kLastFragment) : 0;
    const std::size_t limit = std::min(input.size(), std::max(awaited, filled) + kReadAhead);
    const std::size_t count =
        receive_some(socket, std::span(input).subspan(filled, limit - filled), Waiting::poll);
    if (count == 0) {
      return;
    }
    std::span<const std::byte> rest = std::span(input).first(filled + count);
    while (rest.size() >= 4 && rest.size() - 4 >= (word_at(rest, 0) & ~kLastFragment) &&
           replies.size() < kRepliesPerWrite) {
      const std::size_t size = word_at(rest, 0) & ~kLastFragment;
      replies.emplace_back(rest.subspan(4, size));
      rest = rest.subspan(4 + size);
    }
    if (!replies.empty()) {
      std::memmove(input.data(), rest.data(), rest.size());
    }
    filled = rest.size();
  } while (send_replies(socket, replies));
}

}  // namespace

void serve_hollow_nfs(Arguments arguments) { serve_connections(arguments[0], answer_hollowly); }

}  // namespace rpcrdma::comparison
