#include "lib/tirpc/common.hpp"

#include <syslog.h>

#include <array>
#include <atomic>
#include <mutex>

namespace rpcrdma::tirpc {
namespace {

thread_local std::string last_error;
std::atomic<void (*)(int, const char*, const char*)> log_function;
std::mutex log_mutex;

class ForwardingLogger final : public Logger {
 public:
  void write(LogRecord record) override {
    constexpr std::array kPriorities{LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERR};
    if (const auto log = log_function.load()) {
      const std::scoped_lock one_at_a_time(log_mutex);
      log(kPriorities.at(static_cast<std::size_t>(record.level)), record.event.c_str(),
          record.message.c_str());
    }
  }
};

bool run_in_memory(const Buffer& memory, xdr_op operation, xdrproc_t routine, void* object) {
  XDR stream{};
  xdrmem_create(&stream, reinterpret_cast<char*>(memory.data()), static_cast<u_int>(memory.size()),
                operation);
  return routine == nullptr || routine(&stream, object) != FALSE;
}

}  // namespace

std::optional<Message> encode(xdrproc_t routine, void* object) {
  Message message{Buffer::allocate(routine == nullptr ? 0 : xdr_sizeof(routine, object))};
  if (!run_in_memory(message.stream, XDR_ENCODE, routine, object)) {
    return std::nullopt;
  }
  return message;
}

Message spare_a_copy(Message encoded) {
  constexpr std::size_t kLargeStream = 4096;
  if (encoded.stream.size() >= kLargeStream) {
    encoded.bulk.push_back({std::nullopt, std::move(encoded.stream)});
  }
  return encoded;
}

bool decode(const Message& message, xdrproc_t routine, void* object) {
  if (message.bulk.empty()) {
    return run_in_memory(message.stream, XDR_DECODE, routine, object);
  }
  // A peer that knows which of its data is bulk may have sent that apart from the rest.
  const Buffer whole = Buffer::allocate(message.size());
  message.copy_to(whole.bytes());
  return run_in_memory(whole, XDR_DECODE, routine, object);
}

bool_t release(xdrproc_t routine, void* object) {
  return run_in_memory({}, XDR_FREE, routine, object) ? TRUE : FALSE;
}

Result<Url> parse_url(const char* text) { return Url::parse(text != nullptr ? text : ""); }

std::string netid_of(Transport transport, AddressFamily family) {
  std::string netid = transport == Transport::tcp ? "tcp" : "rdma";
  return family == AddressFamily::ipv6 ? netid + '6' : netid;
}

netbuf NetAddress::assign(const Address& address) {
  return {.maxlen = sizeof storage_, .len = address.to_sockaddr(storage_), .buf = &storage_};
}

void set_last_error(std::string message) { last_error = std::move(message); }

std::shared_ptr<Logger> make_logger() { return std::make_shared<ForwardingLogger>(); }

}  // namespace rpcrdma::tirpc

const char* rpcrdma_last_error() { return rpcrdma::tirpc::last_error.c_str(); }

void rpcrdma_set_log(void (*log)(int priority, const char* event, const char* message)) {
  rpcrdma::tirpc::log_function = log;
}
