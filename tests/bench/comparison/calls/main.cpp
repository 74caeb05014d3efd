// The load of compare_calls. Reads and writes go round the first SPAN bytes of the file.

#include <algorithm>
#include <exception>
#include <vector>

#include "nfs_client.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma::comparison {
namespace {

constexpr std::string_view kUsage = R"(usage:
  compare_calls serve-hollow URL
  compare_calls URL/EXPORT MOUNT_PORT 3|4.2 UID FILE SPAN WORK SIZE DEPTH CLIENTS SECONDS [OTHER_FILE]
WORK is read, write (which ends with a COMMIT), sync (FILE_SYNC writes), create (and remove), or
getattrs (a COMPOUND of SIZE GETATTRs). With OTHER_FILE, one more client keeps opening that, and the
median seconds of an open are printed too.)";

Url url_of(const std::string& text) {
  const Result<Url> url = Url::parse(text);
  if (!url) {
    die(url.error().message);
  }
  return *url;
}

class Load {
 public:
  explicit Load(Arguments arguments)
      : span_(std::stoull(arguments[5])),
        work_(arguments[6]),
        size_(static_cast<std::uint32_t>(std::stoul(arguments[7]))),
        depth_(static_cast<std::uint32_t>(std::stoul(arguments[8]))),
        data_(registered(Buffer::copy_of(std::vector(size_, std::byte{'w'})))) {
    const auto uid = static_cast<std::uint32_t>(std::stoul(arguments[3]));
    Target target{url_of(arguments[0]),
                  static_cast<std::uint16_t>(std::stoul(arguments[1])),
                  {uid, uid},
                  arguments[4],
                  depth_};
    const auto connect = arguments[2] == "3" ? connect_v3 : connect_v4;
    while (clients_.size() < std::stoul(arguments[9])) {
      clients_.push_back(connect(calls_, target));
    }
    if (arguments.size() > 11) {
      target.file = arguments[11];
      opener_ = connect(calls_, target);
    }
  }

  void run(const std::string& seconds) {
    trial_.emplace(seconds);
    for (const auto& client : clients_) {
      for (std::uint32_t stream = 0; stream < depth_; ++stream) {
        start(*client, stream);
      }
    }
    if (opener_) {
      keep_opening();
    }
    calls_.run();
    pause_.cancel();
    if (work_ == "write") {
      clients_.at(0)->commit();
    }
    trial_->report(started_);
    if (opener_) {
      std::ranges::sort(opens_);
      fmt::print("{:.6f}\n", opens_.at(opens_.size() / 2).count());
      opener_->leave();
    }
    std::ranges::for_each(clients_, &NfsClient::leave);
  }

 private:
  void start(NfsClient& client, std::uint32_t stream) {
    const std::uint64_t offset = started_++ * size_ % span_;
    Task next = [this, &client, stream] {
      if (!trial_->is_over()) {
        start(client, stream);
      }
    };
    if (work_ == "read") {
      client.read(stream, offset, size_, std::move(next));
    } else if (work_ == "write" || work_ == "sync") {
      const StableHow stable = work_ == "sync" ? StableHow::file_sync : StableHow::unstable;
      client.write(stream, offset, data_.share(), stable, std::move(next));
    } else if (work_ == "create") {
      client.create_and_remove(stream, fmt::format("new-{}", started_), std::move(next));
    } else if (work_ == "getattrs") {
      client.getattrs(stream, size_, std::move(next));
    } else {
      die(kUsage);
    }
  }

  void keep_opening() {
    constexpr std::chrono::milliseconds kPause{7};  // Out of step with slow flushes.
    opener_->open(0, [this, kPause, began = std::chrono::steady_clock::now()] {
      opens_.emplace_back(std::chrono::steady_clock::now() - began);
      if (!trial_->is_over()) {
        pause_.start(kPause, [this] { keep_opening(); });
      }
    });
  }

  CallLoop calls_;
  Timer pause_{calls_.loop()};
  std::vector<std::unique_ptr<NfsClient>> clients_;
  std::unique_ptr<NfsClient> opener_;
  std::vector<Seconds> opens_;
  std::uint64_t span_;
  std::string work_;
  std::uint32_t size_;
  std::uint32_t depth_;
  Buffer data_;
  std::optional<Trial> trial_;
  std::uint64_t started_ = 0;
};

}  // namespace
}  // namespace rpcrdma::comparison

int main(int argc, char** argv) try {
  using namespace rpcrdma::comparison;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 2 && arguments[0] == "serve-hollow") {
    serve_hollow_nfs(url_of(arguments[1]));
  } else if (arguments.size() == 11 || arguments.size() == 12) {
    Load(arguments).run(arguments[10]);
  } else {
    die(kUsage);
  }
} catch (const std::exception& error) {
  rpcrdma::comparison::die(error.what());
}
