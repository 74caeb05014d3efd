// A softrdma endpoint, at either end, against a peer that sends anything: MPA's set-up, and then
// frames, between which the endpoint's owner posts work and invalidates STags.

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>

#include "fuzz/rig/fuzz.hpp"
#include "fuzz/rig/scripted_network.hpp"
#include "lib/fabric/providers.hpp"
#include "lib/fabric/soft/mpa.hpp"
#include "lib/fabric/soft/protection.hpp"
#include "rpcrdma/buffer.hpp"
#include "world/world.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace fabric;
using namespace fabric::soft;

enum class Step : std::uint8_t { frame, raw, receive, post, bind, deregister, wait, kCount };

/// In a frame, these stand for the real STags, which are random. Offsets count from their memory.
enum Area : std::uint8_t { kWritable, kReadable, kWindowed, kInbox, kSink, kForeign, kAreas };

constexpr std::size_t kGuardSize = 64;
constexpr std::array<std::uint32_t, kAreas> kAreaSizes{40'000, 70'000, 512, 20'000, 512, 64};
constexpr std::array<AccessFlags, kAreas> kAreaRights{{{.local_write = true, .remote_write = true},
                                                       {.remote_read = true},
                                                       {.local_write = true, .mw_bind = true},
                                                       {.local_write = true},
                                                       {.local_write = true},
                                                       {true, true, true}}};
constexpr std::uint32_t kWindowStart = 128;
constexpr std::uint32_t kWindowSize = 256;
constexpr std::uint32_t kDepth = 8;
constexpr std::size_t kMaxSteps = 64;

// What memory holds at first. The peer may read the first two, the second while it is bound.
constexpr char kPublic = 'P';
constexpr char kBehindWindow = 'W';
constexpr char kSecret = 'S';
constexpr char kFromPeer = 'x';

/// The areas, with guards round them, and a copy that only permitted changes reach.
class Arena {
 public:
  Arena() : bytes_(start_of(kAreas), kSecret) {
    std::memset(area(kReadable).data(), kPublic, kAreaSizes[kReadable]);
    std::memset(&area(kWindowed)[kWindowStart], kBehindWindow, kWindowSize);
    expected_ = bytes_;
  }

  std::span<std::byte> area(Area which) {
    return std::as_writable_bytes(std::span(bytes_)).subspan(start_of(which), kAreaSizes[which]);
  }

  void excuse(std::span<const std::byte> part) {
    const std::string_view text = text_of(part);
    text.copy(expected_.data() + (text.data() - bytes_.data()), text.size());
  }

  bool is_intact() const { return bytes_ == expected_; }

 private:
  static std::size_t start_of(Area which) {
    std::size_t start = kGuardSize;
    for (std::size_t before = 0; before < which; ++before) {
      start += kAreaSizes[before] + kGuardSize;
    }
    return start;
  }

  // Strings, which the C library fills and compares far faster than a sanitized loop.
  std::string bytes_;
  std::string expected_;
};

/// The owner of the endpoint. It knows which memory the peer has a right to at each moment.
class Owner final : private EndpointObserver {
 public:
  Owner(ScriptedNetwork& network, bool listens, bool window_is_writable)
      : network_(network),
        fabric_(make_soft_fabric(world_.spawn(), network)),
        window_is_writable_(window_is_writable) {
    if (listens) {
      listener_ = *fabric_->listen({}, {}, {.on_connection = [this](auto endpoint) {
                                     adopt(std::move(endpoint));
                                     on_routed();
                                   }});
    } else {
      adopt(*fabric_->connect({}, {}));
    }
    network.open();
  }

  bool is_open() const { return established_ && !failed_; }
  bool has_shown_window() const { return has_shown_window_; }

  /// Lets all that is due happen, and checks that it changed only what it might.
  void settle(Duration time) {
    std::vector<std::span<const std::byte>> open(receives_.begin(), receives_.end());
    open.insert(open.end(), work_sinks_.begin(), work_sinks_.end());
    if (regions_[kWritable]) {
      open.emplace_back(arena_.area(kWritable));
    }
    if (is_bound_ && window_is_writable_) {
      open.emplace_back(arena_.area(kWindowed).subspan(kWindowStart, kWindowSize));
    }
    do {
      world_.run_for(std::exchange(time, {}));
    } while (network_.notify());
    for (const std::span<const std::byte> part : open) {
      arena_.excuse(part);
    }
    require(arena_.is_intact(), "the peer changes only memory that is open to it");
  }

  void translate(std::uint32_t& key, std::uint64_t& offset) {
    if (key < kAreas) {
      offset += reinterpret_cast<std::uintptr_t>(arena_.area(Area(key)).data());
      key = key == kWindowed ? window_.rkey : keys_[key];
    }
  }

  void post_receive(std::uint32_t length) {
    const Sge sge = part_of(kInbox, length);
    if (endpoint_->post_receive(sge) == 0) {
      receives_.emplace_back(sge.data, sge.length);
    }
  }

  void post_transfer(Opcode opcode, std::uint32_t first, std::uint32_t second) {
    const bool is_read = opcode == Opcode::rdma_read;
    const Sge front = part_of(is_read ? kSink : kReadable, first);
    Sge back = part_of(is_read ? kSink : kReadable, second);
    back.data += front.length;
    back.length -= std::min(back.length, front.length);
    post({.opcode = opcode, .num_sge = 2, .sg_list = {front, back}},
         {front.data, is_read ? front.length + back.length : 0});
  }

  void toggle_window() {
    if (is_bound_) {
      is_bound_ = !post({.opcode = Opcode::local_inv, .window = window_}, {});
      return;
    }
    const Sge memory{&arena_.area(kWindowed)[kWindowStart], kWindowSize, keys_[kWindowed]};
    is_bound_ =
        post({.opcode = Opcode::bind_mw,
              .num_sge = 1,
              .sg_list = {memory},
              .window = window_,
              .region = regions_[kWindowed].get(),
              .access = {.remote_read = !window_is_writable_, .remote_write = window_is_writable_}},
             {});
    has_shown_window_ = has_shown_window_ || (is_bound_ && !window_is_writable_);
  }

  void deregister(Area which) { regions_[which].reset(); }

 private:
  void adopt(std::unique_ptr<Endpoint> endpoint) {
    endpoint_ = std::move(endpoint);
    endpoint_->observe(*this);
  }

  Sge part_of(Area which, std::uint32_t length) {
    return {arena_.area(which).data(), std::min(length, kAreaSizes[which]), keys_[which]};
  }

  bool post(const WorkRequest& wr, std::span<const std::byte> sink) {
    const bool is_posted = endpoint_->post({&wr, 1}).posted == 1;
    if (is_posted) {
      work_sinks_.push_back(sink.empty() ? arena_.area(kSink).first(0) : sink);
    }
    return is_posted;
  }

  void on_routed() override {
    const std::shared_ptr<ProtectionDomain> domain = *endpoint_->create_domain();
    for (std::uint8_t which = 0; which < kAreas; ++which) {
      regions_[which] = *(which == kForeign ? *endpoint_->create_domain() : domain)
                             ->register_memory(arena_.area(Area(which)), kAreaRights[which]);
      keys_[which] = regions_[which]->rkey();
    }
    require(endpoint_->open_queues(domain, {kDepth, kDepth}) &&
                endpoint_->establish({.ird = 2, .ord = 2}),
            "a routed endpoint can be established");
    window_ = *endpoint_->create_window();
  }

  void on_established() override {
    require(!std::exchange(established_, true) && !failed_, "it is established once");
  }

  void on_received(ReceiveCompletion wc) override {
    require(is_open() && !receives_.empty() && wc.length <= receives_.front().size(),
            "a message fits the oldest receive");
    receives_.pop_front();
    if (wc.invalidated) {
      require(std::exchange(is_bound_, false) && wc.invalidated_rkey == window_.rkey,
              "the peer invalidates only a bound window");
    }
  }

  void on_completed(std::size_t count) override {
    require(is_open() && count <= work_sinks_.size(), "only posted work completes");
    work_sinks_.erase(work_sinks_.begin(), work_sinks_.begin() + std::ptrdiff_t(count));
  }

  void on_failed(Fault fault) override {
    require(!std::exchange(failed_, true) && fault.number > 0, "it fails once, with a number");
    require_printable(fault.detail);
  }

  ScriptedNetwork& network_;
  sim::World world_{0};
  Arena arena_;
  std::unique_ptr<Fabric> fabric_;
  std::array<std::unique_ptr<MemoryRegion>, kAreas> regions_;
  std::array<std::uint32_t, kAreas> keys_{};
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Endpoint> endpoint_;
  std::deque<std::span<const std::byte>> receives_;
  std::deque<std::span<const std::byte>> work_sinks_;  ///< Empty but for Reads.
  MemoryWindow window_;
  bool window_is_writable_;
  bool is_bound_ = false;
  bool has_shown_window_ = false;
  bool established_ = false;
  bool failed_ = false;
};

/// Makes a whole frame of what lies between a length and the padding, with `extra` bytes more.
/// Chance would never find a real STag or a good CRC.
Buffer make_frame(Bytes inside, std::size_t extra, Owner& owner) {
  const std::size_t length = std::min<std::size_t>(inside.size() + extra, 0xffff);
  Buffer whole = Buffer::allocate(2 + length + trailer_size(2 + length));
  const std::span<std::byte> frame = whole.bytes();
  std::memset(frame.data(), kFromPeer, frame.size());
  std::ranges::copy(
      Seed().u16(length).bytes(inside.first(std::min(inside.size(), length))).contents(),
      frame.begin());
  if (const auto decoded = decode_header(frame); decoded && *decoded) {
    FrameHeader header = **decoded;
    std::uint64_t unused = 0;
    if (header.opcode != RdmapOpcode::read_response) {
      owner.translate(header.stag, header.opcode == RdmapOpcode::write ? header.offset : unused);
    }
    owner.translate(header.read.source_stag, header.read.source_offset);
    std::array<std::byte, kMaxHeaderSize> room{};
    std::ranges::copy(encode(header, room), frame.begin());
  }
  Crc32c checksum;
  checksum.add(frame.first(frame.size() - kCrcSize));
  std::ranges::copy(checksum.bytes(), frame.end() - kCrcSize);
  return whole;
}

/// Whether the peer asked for CRCs, if it sent an MPA frame at all.
bool wants_crc(Bytes bytes, MpaFrameKind kind) {
  const auto progress = decode_mpa(bytes, kind);
  if (!progress || !progress->frame) {
    return false;
  }
  require(decode_mpa(encode(*progress->frame), kind)->frame == progress->frame,
          "a set-up frame survives a round trip");
  return progress->frame->crc;
}

void check_output(Bytes output, MpaFrameKind kind, bool crc, bool has_shown_window) {
  const auto setup = decode_mpa(output, kind);
  require(bool(setup), "what we send begins with a set-up frame");
  output = output.subspan(setup->frame ? encode(*setup->frame).size() : output.size());
  while (frame_size(output).value_or(SIZE_MAX) <= output.size()) {
    const Bytes frame = output.first(*frame_size(output));
    output = output.subspan(frame.size());
    const auto header = decode_header(frame);
    require(header && *header && (!crc || has_good_crc(frame)), "each frame that we send is sound");
    const Bytes payload = frame.subspan(header_size((*header)->opcode), (*header)->payload_size);
    const auto holds = [payload](char mark) {
      return text_of(payload).find(mark) != std::string_view::npos;
    };
    require(!holds(kSecret) && !holds(kFromPeer) && (has_shown_window || !holds(kBehindWindow)),
            "the peer reads only memory that is open to it");
  }
}

void take_step(Input step, ScriptedNetwork& network, Owner& owner) {
  constexpr std::array kTransfers{Opcode::rdma_read, Opcode::rdma_write, Opcode::send,
                                  Opcode::send_with_invalidate};
  const auto kind = Step(step.u8() % std::uint8_t(Step::kCount));
  network.hold_back(step.u8());
  const std::uint32_t number = step.u16();
  if (kind == Step::frame) {
    network.feed(make_frame(step.rest(), number, owner).bytes());
  } else if (kind == Step::raw) {
    network.feed(step.rest());
  } else if (kind == Step::receive && owner.is_open()) {
    owner.post_receive(number);
  } else if (kind == Step::post && owner.is_open()) {
    const Opcode opcode = step.pick(kTransfers);
    owner.post_transfer(opcode, number, step.u16());
  } else if (kind == Step::bind && owner.is_open()) {
    owner.toggle_window();
  } else if (kind == Step::deregister) {
    owner.deregister(step.pick(std::array{kWritable, kReadable, kInbox, kSink}));
  }
  owner.settle(std::chrono::milliseconds(kind == Step::wait ? number : 0));
}

void add_step(Seed& seed, Step kind, std::uint16_t number, Bytes rest = {}) {
  seed.u8(std::uint8_t(kind)).u8(0).u16(number).piece(rest);
}

void add_frame(Seed& seed, const FrameHeader& header, std::uint16_t payload_size) {
  std::array<std::byte, kMaxHeaderSize> room{};
  add_step(seed, Step::frame, payload_size, encode(header, room).subspan(2));
}

Seed make_conversation(bool listens, bool crc) {
  Seed seed;
  seed.flag(listens).flag(crc).u32(crc ? 0 : 0x03400009);
  seed.piece(encode({.kind = listens ? MpaFrameKind::request : MpaFrameKind::reply,
                     .crc = crc,
                     .enhanced = EnhancedData{2, 2, listens},
                     .private_data = {std::byte{1}}}));
  add_step(seed, Step::receive, 20'000);
  add_step(seed, Step::receive, 8);
  add_step(seed, Step::bind, 0);
  add_frame(seed, {.last = false, .msn = 1}, 9000);
  add_frame(seed, {.offset = 9000, .msn = 1}, 5);
  add_frame(seed, {.opcode = RdmapOpcode::write, .stag = kWritable, .offset = 39'000}, 1000);
  add_frame(seed, {RdmapOpcode::read_request, true, 0, 0, 0, 1, {1, 0, 70'000, kReadable, 0}}, 0);
  if (crc) {
    add_frame(seed, {.opcode = RdmapOpcode::write, .stag = kWindowed, .offset = 128}, 256);
  } else {
    add_frame(seed, {RdmapOpcode::read_request, true, 0, 0, 0, 2, {1, 0, 256, kWindowed, 128}}, 0);
  }
  add_step(seed, Step::post, 10, Seed().u8(0).u16(30).contents());
  add_frame(seed, {.opcode = RdmapOpcode::read_response, .stag = 1}, 30);
  add_frame(seed, {.opcode = RdmapOpcode::send_invalidate, .stag = kWindowed, .msn = 2}, 8);
  add_step(seed, Step::wait, 2000);
  add_frame(seed, {.opcode = RdmapOpcode::terminate, .cause = TerminateCause::too_long}, 0);
  return seed;
}

}  // namespace

std::vector<Seed> make_seeds() {
  return {make_conversation(true, true), make_conversation(true, false),
          make_conversation(false, true), make_conversation(false, false)};
}

void run(Input input) {
  const bool listens = input.flag();
  const bool window_is_writable = input.flag();
  ScriptedNetwork network(input.bytes(4));
  Owner owner(network, listens, window_is_writable);
  const Bytes setup = input.piece();
  network.feed(setup);
  owner.settle({});
  const bool crc = wants_crc(setup, listens ? MpaFrameKind::request : MpaFrameKind::reply);
  for (std::size_t steps = 0; steps < kMaxSteps && !input.empty() && !network.is_closed();
       ++steps) {
    take_step(Input(input.piece()), network, owner);
  }
  network.hang_up();
  owner.settle(std::chrono::minutes(1));
  require(network.is_closed(), "it closes when the peer does");
  check_output(network.output(), listens ? MpaFrameKind::reply : MpaFrameKind::request, crc,
               owner.has_shown_window());
}

}  // namespace rpcrdma::fuzz
