#include "lib/base/resolver.hpp"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "support/errors.hpp"
#include "support/executor.hpp"

namespace rpcrdma {
namespace {

/// getaddrinfo cannot be cancelled, so a dead name server holds each thread for many seconds.
constexpr std::size_t kMaxLookups = 4;
constexpr std::size_t kMaxAddresses = 16;

Fault lookup_fault(std::string detail) {
  return {Reason::name_lookup, EHOSTUNREACH, std::move(detail)};
}

Resolver::LookupResult keep_family(std::vector<Address> addresses, const std::string& host,
                                   AddressFamily family) {
  std::erase_if(addresses, [&](const Address& address) {
    return family != AddressFamily::any && address.family() != family;
  });
  if (addresses.empty()) {
    return lookup_fault(fmt::format("'{}' has no {} address", host,
                                    family == AddressFamily::ipv6 ? "IPv6" : "IPv4"));
  }
  return addresses;
}

Resolver::LookupResult look_up(const std::string& host, std::uint16_t port, AddressFamily family) {
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &list); status != 0) {
    return lookup_fault(
        fmt::format("cannot resolve '{}': {}", host,
                    status == EAI_SYSTEM ? describe_errno(errno) : ::gai_strerror(status)));
  }
  std::vector<Address> addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const std::optional<Address> address = Address::from_sockaddr(*entry->ai_addr);
    if (address && addresses.size() < kMaxAddresses &&
        std::ranges::count(addresses, address->with_port(port)) == 0) {
      addresses.push_back(address->with_port(port));
    }
  }
  ::freeaddrinfo(list);
  return keep_family(std::move(addresses), host, family);
}

class SystemResolver final : public Resolver {
 public:
  explicit SystemResolver(Scheduler& scheduler) : scheduler_(scheduler) {}

  ~SystemResolver() override {
    const std::scoped_lock lock(shared_->mutex);
    shared_->waiting.clear();
  }

  void resolve(const std::string& host, std::uint16_t port, AddressFamily family,
               Function<void(LookupResult)> on_done) override {
    const std::scoped_lock lock(shared_->mutex);
    if (const std::optional<Address> address = Address::parse(host, port)) {
      deliver(scheduler_, std::move(on_done), keep_family({*address}, host, family));
    } else if (shared_->waiting.size() >= kMaxLookups) {
      deliver(scheduler_, std::move(on_done),
              lookup_fault(fmt::format("the name service has not answered for '{}'", host)));
    } else {
      const std::uint64_t id = next_id_++;
      const auto started =
          run_in_background("name-lookup", [=, shared = shared_, scheduler = &scheduler_] {
            run_lookup(shared, scheduler, id, host, port, family);
          });
      if (started) {
        shared_->waiting.emplace(id, std::move(on_done));
      } else {
        deliver(scheduler_, std::move(on_done),
                lookup_fault(fmt::format("cannot start a name lookup: {}",
                                         describe_errno(started.error().number))));
      }
    }
  }

 private:
  /// Outlives the resolver while a lookup runs. A thread touches the scheduler only while it holds
  /// the mutex and its callback is still waiting.
  struct Shared {
    std::mutex mutex;
    std::map<std::uint64_t, Function<void(LookupResult)>> waiting;
  };

  static void deliver(Scheduler& scheduler, Function<void(LookupResult)> on_done,
                      LookupResult outcome) {
    scheduler.post([on_done = std::move(on_done), outcome = std::move(outcome)]() mutable {
      on_done(std::move(outcome));
    });
  }

  static void run_lookup(const std::shared_ptr<Shared>& shared, Scheduler* scheduler,
                         std::uint64_t id, const std::string& host, std::uint16_t port,
                         AddressFamily family) {
    LookupResult outcome = look_up(host, port, family);
    const std::scoped_lock lock(shared->mutex);
    if (auto node = shared->waiting.extract(id)) {
      deliver(*scheduler, std::move(node.mapped()), std::move(outcome));
    }
  }

  Scheduler& scheduler_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::uint64_t next_id_ = 0;
};

}  // namespace

std::unique_ptr<Resolver> make_system_resolver(Scheduler& scheduler) {
  return std::make_unique<SystemResolver>(scheduler);
}

}  // namespace rpcrdma
