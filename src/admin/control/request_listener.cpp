#include "admin/control/request_listener.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace rpcrdma::control {
namespace {

constexpr auto kAcceptRetryDelay = std::chrono::milliseconds(100);

}  // namespace

Result<std::unique_ptr<Reception>> Reception::open(EventLoop& loop, UniqueFd listener,
                                                   Rules rules) {
  std::unique_ptr<Reception> self(new Reception(loop, std::move(listener), std::move(rules)));
  auto watch = loop.watch(self->listener_.get(), {.readable = true},
                          [reception = self.get()](Readiness) { reception->admit(); });
  if (!watch) {
    return watch.error();
  }
  self->watch_ = std::move(*watch);
  return self;
}

void Reception::admit() {
  UniqueFd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) {
    // With no descriptor to spare the listener stays readable, and would spin the loop.
    watch_.set_interest({});
    accept_retry_.start(kAcceptRetryDelay, [this] { watch_.set_interest({.readable = true}); });
    return;
  }
  const Rights rights = rules_.rights_of(socket.get());
  if (!make_room(rights)) {
    return;
  }
  const std::uint64_t key = ++visits_;
  auto watch = loop_.watch(socket.get(), {.readable = true}, [this, key](Readiness) {
    if (!attend(visitors_.at(key))) {
      visitors_.erase(key);
    }
  });
  if (watch) {
    Visitor& visitor = visitors_.try_emplace(key, loop_, std::move(socket), rights).first->second;
    visitor.watch = std::move(*watch);
    allow(visitor, rules_.patience);
  }
}

/// Those who say nothing give way to a newcomer, so that they cannot shut everyone else out.
bool Reception::make_room(Rights rights) {
  const auto same_rights = [rights](const auto& entry) { return entry.second.rights == rights; };
  if (std::ranges::count_if(visitors_, same_rights) < kMaxVisitors) {
    return true;
  }
  const auto silent = std::ranges::find_if(
      visitors_, [&](const auto& entry) { return same_rights(entry) && !entry.second.asked; });
  if (silent == visitors_.end()) {
    return false;
  }
  visitors_.erase(silent);
  return true;
}

void Reception::pass_on(Visitor& visitor, std::string_view request) {
  visitor.asked = std::make_shared<Visitor*>(&visitor);
  visitor.watch.set_interest({});
  rules_.respond(request, visitor.rights,
                 [asker = std::weak_ptr(visitor.asked)](std::string reply) {
                   if (const auto present = asker.lock()) {
                     (*present)->reply = std::move(reply);
                     (*present)->watch.set_interest({.writable = true});
                   }
                 });
  if (visitor.reply.empty()) {
    allow(visitor, rules_.answer_patience + rules_.patience);
  }
}

/// The time may have gone on our own work, such as a large reply to someone else. So at its end the
/// visitor is attended to once more, and is shown out only if the visit has not moved at all.
void Reception::allow(Visitor& visitor, Duration time) {
  visitor.deadline.start(time, [this, &visitor, before = visitor.progress()] {
    if (!attend(visitor) || visitor.progress() == before) {
      std::erase_if(visitors_, [&](const auto& entry) { return &entry.second == &visitor; });
    } else if (!visitor.deadline.armed()) {
      allow(visitor, rules_.patience);
    }
  });
}

bool Reception::attend(Visitor& visitor) {
  if (!visitor.asked) {
    std::array<char, 4096> bytes{};
    const std::size_t room =
        std::min(bytes.size(), rules_.max_request_size - visitor.request.size());
    const ssize_t count = ::recv(visitor.socket.get(), bytes.data(), room, 0);
    if (count <= 0) {
      return count < 0 && errno == EAGAIN;
    }
    visitor.request.append(bytes.data(), static_cast<std::size_t>(count));
    const std::size_t end = visitor.request.find(rules_.request_end);
    if (end != std::string::npos || visitor.request.size() == rules_.max_request_size) {
      pass_on(visitor, std::string_view(visitor.request).substr(0, end));
    }
    return true;
  }
  if (visitor.reply.empty()) {
    return false;  // It hung up while it waited.
  }
  const std::string_view rest = std::string_view(visitor.reply).substr(visitor.sent);
  const ssize_t count = ::send(visitor.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
  if (count < 0) {
    return errno == EAGAIN;
  }
  visitor.sent += static_cast<std::size_t>(count);
  return visitor.sent < visitor.reply.size();
}

}  // namespace rpcrdma::control
