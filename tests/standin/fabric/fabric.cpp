#include "standin/fabric/fabric.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <chrono>
#include <fstream>
#include <sstream>
#include <system_error>

namespace rpcrdma::standin {
namespace {

constexpr mode_t kForEveryone = 0666;

void require(bool success, const std::string& action) {
  if (!success) {
    throw std::system_error(errno, std::generic_category(), "cannot " + action);
  }
}

void make_robust(pthread_mutex_t& mutex) {
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  ::pthread_mutex_init(&mutex, &attributes);
  ::pthread_mutexattr_destroy(&attributes);
}

std::vector<Ip> parse_addresses(const std::string& list) {
  std::vector<Ip> addresses;
  std::istringstream words(list);
  for (std::string word; std::getline(words, word, ',');) {
    const std::optional<Ip> address = Ip::parse(word);
    if (!address || addresses.size() == std::tuple_size_v<decltype(DeviceRecord::addresses)>) {
      throw std::runtime_error("not one to four addresses: " + list);
    }
    addresses.push_back(*address);
  }
  return addresses;
}

}  // namespace

Nanoseconds now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool is_at_rest(pid_t process, pid_t thread) {
  std::ifstream file("/proc/" + std::to_string(process) + "/task/" + std::to_string(thread) +
                     "/stat");
  std::string line;
  if (!std::getline(file, line)) {
    return errno == ENOENT || errno == ESRCH;
  }
  return std::string_view("TtZX").find(line.at(line.rfind(')') + 2)) != std::string_view::npos;
}

Fabric::Fabric(const std::filesystem::path& directory)
    : directory_(std::filesystem::absolute(directory)) {
  const std::string path = directory_ / "memory";
  const UniqueFd file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kForEveryone));
  struct stat status{};
  require(file && ::flock(file.get(), LOCK_EX) == 0 && ::fstat(file.get(), &status) == 0,
          "open " + path);
  if (status.st_size == 0) {
    require(::fchmod(file.get(), kForEveryone) == 0 && ::ftruncate(file.get(), sizeof(Layout)) == 0,
            "size " + path);
  } else if (status.st_size != sizeof(Layout)) {
    throw std::runtime_error(path + " is from another version of the stand-in");
  }
  void* memory = ::mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  require(memory != MAP_FAILED, "map " + path);
  ::madvise(memory, sizeof(Layout), MADV_DONTDUMP);
  ::madvise(memory, sizeof(Layout), MADV_RANDOM);  // The file is nearly all holes.
  shared_ = static_cast<Layout*>(memory);
  if (std::exchange(shared_->size, sizeof(Layout)) == 0) {
    make_robust(shared_->mutex);
  }
  ::flock(file.get(), LOCK_UN);  // The mapping would keep it.
}

Fabric::~Fabric() { ::munmap(shared_, sizeof(Layout)); }

void Fabric::lock() {
  if (::pthread_mutex_lock(&shared_->mutex) == EOWNERDEAD) {
    ::pthread_mutex_consistent(&shared_->mutex);
  }
}

void Fabric::unlock() { ::pthread_mutex_unlock(&shared_->mutex); }

std::vector<Index> Fabric::add_host(const std::string& addresses) {
  const std::scoped_lock lock(*this);
  std::vector<Index> devices;
  std::istringstream words(addresses);
  for (std::string word; words >> word;) {
    const std::vector<Ip> own = parse_addresses(word);
    devices.push_back(device_with(own.front()));
    if (devices.back() == 0) {
      DeviceRecord* device = shared_->devices.claim(1);
      if (device == nullptr) {
        throw std::runtime_error("the fabric has no room for another device");
      }
      devices.back() = shared_->devices.index_of(*device);
      device->host = devices.front();
      std::ranges::copy(own, device->addresses.begin());
      device->address_count = static_cast<std::uint32_t>(own.size());
    }
  }
  if (devices.empty()) {
    throw std::runtime_error("a host needs an address");
  }
  return devices;
}

Index Fabric::device_with(const Ip& address) const {
  for (const DeviceRecord& device : shared_->devices.all()) {
    if (std::ranges::count(std::span(device.addresses).first(device.address_count), address) > 0) {
      return shared_->devices.index_of(device);
    }
  }
  return 0;
}

std::filesystem::path Fabric::directory_of(Index device) const {
  return directory_ / ("device." + std::to_string(device) + "." +
                       std::to_string(shared_->devices[device].removals));
}

Index Fabric::enrol(Index host) {
  ProcessRecord* process = shared_->processes.claim(1);
  if (process == nullptr) {
    throw std::runtime_error("the fabric has no room for another process");
  }
  // Before the fabric's lock, which this thread will take many times while it holds this one.
  make_robust(process->life);
  ::pthread_mutex_lock(&process->life);
  process->pid = ::getpid();
  process->pinned_bytes = 0;
  process->next_resend = 0;
  process->living = true;
  const std::scoped_lock lock(*this);
  process->host = host;
  self_ = shared_->processes.index_of(*process);
  return self_;
}

bool Fabric::is_alive(Index process) const {
  ProcessRecord& record = shared_->processes[process];
  if (process != self_ && record.living && ::pthread_mutex_trylock(&record.life) == EOWNERDEAD) {
    ::pthread_mutex_consistent(&record.life);
    ::pthread_mutex_unlock(&record.life);
    record.living = false;
  }
  return record.living;
}

void Fabric::poke(Index process) const {
  auto& pokes = shared_->processes[process].pokes;
  ++pokes;
  ::syscall(SYS_futex, &pokes, FUTEX_WAKE, 1);
}

std::filesystem::path Fabric::path_of(const Bell& bell) const {
  return directory_ / ("bell." + std::to_string(bell.serial));
}

Bell Fabric::make_bell() {
  Bell bell{++shared_->serials, self_, -1};
  const std::string path = path_of(bell);
  if (::mkfifo(path.c_str(), kForEveryone) == 0 && ::chmod(path.c_str(), kForEveryone) == 0) {
    bell.descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  }
  return bell;
}

void Fabric::remove_bell(const Bell& bell) const { ::unlink(path_of(bell).c_str()); }

void Fabric::ring(const Bell& bell, std::uint32_t token) {
  const auto write_to = [token](int fifo) { return ::write(fifo, &token, sizeof token); };
  if (bell.process == self_ && bell.descriptor >= 0) {
    write_to(bell.descriptor);
    return;
  }
  const std::scoped_lock lock(bells_mutex_);
  OpenBell& cached = open_bells_[bell.serial % open_bells_.size()];
  if (cached.serial != bell.serial || !cached.fifo) {
    cached.fifo.reset();
    // For reading too, so that a dead listener raises no SIGPIPE.
    cached = {bell.serial,
              UniqueFd(::open(path_of(bell).c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC))};
  }
  write_to(cached.fifo.get());
}

void Fabric::fail(QpRecord& qp) const {
  qp.state = IBV_QPS_ERR;
  shared_->processes[qp.owner].has_failed_qps = true;
  poke(qp.owner);
}

void Fabric::release(QpRecord& qp) const {
  qp.qp_num = 0;
  qp.state = IBV_QPS_RESET;
  auto& totals = shared_->devices[qp.device].counters.values;
  for (std::size_t counter = 0; counter < totals.size(); ++counter) {
    totals[counter] += qp.counters.values[counter].exchange(0);
  }
  if (qp.messages != 0) {
    auto& inbox = shared_->inboxes[shared_->qps.index_of(qp)];
    ::madvise(&inbox, sizeof inbox, MADV_REMOVE);
  }
  qp.owner = 0;
}

void Fabric::release(ReceiveQueueRecord& queue) const {
  DeviceRecord& device = shared_->devices[queue.device];
  device.receives += queue.posted.exchange(0);
  device.receive_doorbells += queue.doorbells.exchange(0);
  queue.owner = 0;
}

}  // namespace rpcrdma::standin
