#include "testing/helpers.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <system_error>

#include "support/unique_fd.hpp"

namespace rpcrdma::test {

bool run_until(EventLoop& loop, const std::function<bool()>& done, Duration timeout) {
  const TimePoint give_up = loop.now() + timeout;
  Timer turn(loop);
  while (!done()) {
    if (loop.now() >= give_up) {
      return false;
    }
    // Between runs another thread may own the loop, as one that calls a client back does.
    loop.run_and_wait(
        [&] { turn.start(std::chrono::microseconds(100), [&loop] { loop.stop(); }); });
    loop.run();
    loop.run_and_wait([&] { turn.cancel(); });
  }
  return true;
}

Buffer patterned(std::size_t size, std::uint64_t seed) {
  Buffer buffer = Buffer::allocate(size);
  std::uint64_t state = (seed + 1) * 0x9e3779b97f4a7c15U;
  for (std::size_t offset = 0; offset < size; offset += sizeof state) {
    state = (state ^ (state >> 29U)) * 0xbf58476d1ce4e5b9U + 1;
    std::memcpy(buffer.data() + offset, &state, std::min(sizeof state, size - offset));
  }
  return buffer;
}

bool same_bytes(std::span<const std::byte> left, std::span<const std::byte> right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

void RecordingLogger::write(LogRecord record) {
  const std::scoped_lock lock(mutex_);
  records_.push_back(std::move(record));
}

std::vector<LogRecord> RecordingLogger::records(std::string_view event) const {
  const std::scoped_lock lock(mutex_);
  std::vector<LogRecord> matching;
  std::ranges::copy_if(records_, std::back_inserter(matching),
                       [&](const LogRecord& record) { return record.event == event; });
  return matching;
}

std::string RecordingLogger::transcript() const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  for (const LogRecord& record : records_) {
    text += record.event + ": " + record.message + "\n";
  }
  return text;
}

std::string field(const LogRecord& record, std::string_view name) {
  const auto found = std::ranges::find(record.fields, name, &LogField::name);
  if (found == record.fields.end()) {
    return "";
  }
  const auto* number = std::get_if<std::int64_t>(&found->value);
  return number != nullptr ? std::to_string(*number) : std::get<std::string>(found->value);
}

bool enter_private_network() {
  if (::unshare(CLONE_NEWNET) != 0) {
    return false;
  }
  const UniqueFd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  std::memcpy(request.ifr_name, "lo", sizeof "lo");
  request.ifr_flags = IFF_UP;
  return ::ioctl(socket.get(), SIOCSIFFLAGS, &request) == 0;
}

ScratchDirectory::ScratchDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "rpcrdma-test-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), name);
  }
  path_ = name;
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace rpcrdma::test
