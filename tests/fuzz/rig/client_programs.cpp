#include "fuzz/rig/client_programs.hpp"

#include <fcntl.h>

#include <algorithm>

#include "client/locks/file_locks.hpp"
#include "fuzz/rig/fuzz.hpp"

namespace rpcrdma::fuzz {
namespace {

using client::AsyncResult;
using client::Caller;
using client::FileResult;
using client::InodePtr;
using client::Stability;

constexpr std::array<std::string_view, 6> kFileNames{"f", "g", "d", "l", "missing", "dd"};
constexpr std::array<std::size_t, 4> kSizes{1, 100, 6000, 20000};
constexpr std::array<std::uint64_t, 4> kOffsets{0, 50, 5990, 9000};
constexpr std::byte kWritten{0x77};

template <typename Array>
auto& among(Array& choices, unsigned index) {
  return choices[index % choices.size()];
}

template <typename Value>
FileResult<void> status_of(const FileResult<Value>& outcome) {
  return outcome ? FileResult<void>() : outcome.error();
}

Buffer data_to_write(unsigned how) {
  Buffer data = Buffer::allocate(among(kSizes, how));
  std::ranges::fill(data.bytes(), kWritten);
  return data;
}

bool has_no_zero(std::string_view text) { return text.find('\0') == std::string_view::npos; }

}  // namespace

Programs::Programs(liar::SimulatedMount& mount) : mount_(mount), files_(*mount.files) {
  inodes_.fill(files_.inodes.root());
  types_.fill(S_IFDIR);
}

void Programs::start(Order order) { mount_.tasks.spawn(carry_out(order)); }

void Programs::kill_all() {
  for (Running& running : running_) {
    running.signal.request();
  }
  require(mount_.world.run_until([this] { return running_.empty(); }, std::chrono::milliseconds(1)),
          "a signal ends every operation");
}

void Programs::finish() {
  mount_.await([this] { return std::ranges::all_of(running_, &Running::may_wait_for_ever); },
               "an operation on an honest server");
  kill_all();
  for (std::size_t index = 0; index < inodes_.size(); ++index) {
    require((inodes_[index]->attributes().mode & S_IFMT) == types_[index], "a file keeps its type");
  }
  open_ = {};
}

client::Async<void> Programs::carry_out(Order order) {
  const auto running = running_.emplace(running_.end());
  const Caller caller{.credentials = {order.to / 128U}, .interruption = &running->signal};
  FileResult<void> outcome;
  if (order.action <= Action::list) {
    outcome = co_await on_directory(caller, order);
  } else if (order.action <= Action::open) {
    outcome = co_await on_inode(caller, order);
  } else {
    outcome = co_await on_file(*running, order);
  }
  // The kernel takes ENOSYS to mean that it need never ask again.
  const int error = outcome ? EIO : outcome.error().number;
  require(error > 0 && error < 512 && error != ENOSYS, "a failure has an errno");
  require(error != EINTR || running->signal.requested(), "only a signal gives EINTR");
  running_.erase(running);
}

FileResult<void> Programs::keep(const FileResult<InodePtr>& inode, Order order) {
  if (inode) {
    among(inodes_, order.to) = *inode;
    among(types_, order.to) = (*inode)->attributes().mode & S_IFMT;
    require((*inode)->attributes().size <= INT64_MAX, "a size fits an off_t");
  }
  return status_of(inode);
}

FileResult<void> Programs::keep(const FileResult<client::OpenFilePtr>& file, Order order) {
  if (file) {
    require(S_ISREG((*file)->inode->attributes().mode), "an open file is a regular one");
    among(open_, order.to).reset(new client::OpenFilePtr(*file), [this](client::OpenFilePtr* last) {
      files_.opener.release(std::move(*last));
      delete last;
    });
  }
  return status_of(file);
}

AsyncResult<void> Programs::on_directory(const Caller& caller, Order order) {
  const InodePtr directory = among(inodes_, order.from);
  const InodePtr other = among(inodes_, order.to);
  const std::string_view name = among(kFileNames, order.how % 8);
  const unsigned variant = order.how / 8;
  if (!directory->is_directory()) {
    co_return {};
  }
  if (order.action == Action::lookup) {
    const auto found = co_await files_.lookups.lookup(caller, *directory, name);
    co_return keep(found, order);
  }
  if (order.action == Action::make) {
    constexpr std::array<mode_t, 4> kTypes{S_IFDIR, S_IFLNK, S_IFREG, S_IFIFO};
    const client::NewFile wanted{.mode = among(kTypes, variant) | 0755, .link_target = "f"};
    const auto made = co_await files_.creator.make(caller, *directory, name, wanted);
    co_return keep(made, order);
  }
  if (order.action == Action::create) {
    constexpr std::array<int, 3> kFlags{O_RDWR, O_RDWR | O_EXCL, O_WRONLY | O_TRUNC};
    const auto made =
        co_await files_.opener.create(caller, *directory, name, 0644, among(kFlags, variant));
    co_return keep(made, order);
  }
  if (order.action == Action::link) {
    co_return co_await files_.editor.link(caller, *other, *directory, name);
  }
  if (order.action == Action::remove && name.starts_with('d')) {
    co_return co_await files_.remover.remove_directory(caller, *directory, name);
  }
  if (order.action == Action::remove) {
    co_return co_await files_.remover.unlink(caller, *directory, name);
  }
  if (order.action == Action::rename && other->is_directory()) {
    co_return co_await files_.remover.rename(caller, *directory, name, *other,
                                             among(kFileNames, variant));
  }
  if (variant % 2 != 0) {
    const std::vector<client::SmallFiles::Wanted> wanted{{std::string(name), other}, {"g"}, {"d"}};
    const auto fetched = co_await files_.small_files.fetch(caller, *directory, wanted);
    require(!fetched || fetched->size() == wanted.size(), "a fetch accounts for each name");
    co_return status_of(fetched);
  }
  co_return co_await list(caller, *directory);
}

AsyncResult<void> Programs::list(const Caller& caller, client::Inode& directory) {
  constexpr int kMaxReads = 24;
  const auto listing = co_await files_.directory_reader.open(caller, directory);
  std::vector<InodePtr> known_to_the_kernel;
  std::uint64_t cookie = 0;
  for (int reads = 0; listing && reads < kMaxReads; ++reads) {
    const auto entries = co_await (*listing)->read(caller.interruption, cookie);
    if (!entries || entries->empty()) {
      co_return status_of(entries);
    }
    for (const client::DirectoryEntry& entry : *entries) {
      const std::string& name = entry.name;
      require(!name.empty() && name.size() <= 1024 && has_no_zero(name) &&
                  name.find('/') == std::string::npos,
              "a listing holds only names");
      known_to_the_kernel.push_back(files_.directory_reader.inode_of(**listing, entry));
      require(!known_to_the_kernel.back() || !client::is_dot_or_dot_dot(name), "dots lead nowhere");
      (void)files_.entry_timeouts.grant(directory, name, known_to_the_kernel.back().get());
    }
    require(std::exchange(cookie, entries->back().cookie) != entries->back().cookie,
            "a listing moves on");
  }
  co_return status_of(listing);
}

AsyncResult<void> Programs::on_inode(const Caller& caller, Order order) {
  const InodePtr inode = among(inodes_, order.from);
  const mode_t mode = inode->attributes().mode;
  const bool is_odd = order.how % 2 != 0;
  if (order.action == Action::change) {
    client::AttributeChanges changes{.permissions = 0700};
    changes.size = is_odd && S_ISREG(mode) ? std::optional(order.how) : std::nullopt;
    co_return co_await files_.attribute_writer.set_attributes(caller, *inode, changes);
  }
  if (order.action == Action::acl && is_odd) {
    const nfs::Acl acl = order.how > 1 ? nfs::acl_of_mode(mode) : nfs::Acl();
    co_return co_await files_.attribute_writer.set_acl(caller, *inode, nfs::AclKind::access, acl);
  }
  if (order.action == Action::acl) {
    const auto acls = co_await files_.acls.get(caller, *inode);
    require(!acls || nfs::acl_from_xattr(nfs::acl_to_xattr(acls->access)) == acls->access,
            "an ACL survives as an attribute");
    co_return status_of(acls);
  }
  if (order.action == Action::xattr && files_.context.server.features().xattrs) {
    co_return co_await use_xattrs(caller, *inode, order);
  }
  if (order.action == Action::read_link && S_ISLNK(mode)) {
    const auto target = co_await files_.queries.read_link(caller, *inode);
    require(!target || (has_no_zero(*target) && target->size() <= 4096), "a target is a path");
    co_return status_of(target);
  }
  if (order.action == Action::open && S_ISREG(mode)) {
    const auto file = co_await files_.opener.open(
        caller, *inode, client::rights_to_open(is_odd ? O_RDONLY : O_RDWR), order.how % 4 > 1);
    co_return keep(file, order);
  }
  if (is_odd) {
    const auto space = co_await files_.queries.space(caller, *inode);
    co_return status_of(space);
  }
  co_return co_await files_.attributes.revalidate(caller, *inode);
}

AsyncResult<void> Programs::use_xattrs(const Caller& caller, client::Inode& inode, Order order) {
  if (order.how % 4 == 1) {
    const auto value = co_await files_.xattrs.get(caller, inode, "a");
    co_return status_of(value);
  }
  if (order.how % 4 == 2) {
    co_return co_await files_.xattrs.set(caller, inode, "a", "b", client::XattrMode::either);
  }
  if (order.how % 4 == 3) {
    co_return co_await files_.xattrs.remove(caller, inode, "a");
  }
  const auto names = co_await files_.xattrs.list(caller, inode);
  if (names) {
    std::size_t size = 0;
    for (const std::string& name : *names) {
      require(!name.empty() && has_no_zero(name), "a list of attributes holds only names");
      size += name.size() + 1;
    }
    require(size <= 65536, "a list of attributes is within the kernel's limit");
  }
  co_return status_of(names);
}

AsyncResult<void> Programs::on_file(Running& running, Order order) {
  const std::shared_ptr<client::OpenFilePtr> descriptor = among(open_, order.from);
  if (!descriptor) {
    co_return {};
  }
  client::OpenFile& file = **descriptor;
  client::Interruption* const signal = &running.signal;
  const Stability stability = order.to % 2 != 0 ? Stability::stable : Stability::unstable;
  if (order.action == Action::write && file.writable) {
    Buffer data = data_to_write(order.how);
    co_return co_await files_.writer.write(signal, file, among(kOffsets, order.how / 4),
                                           std::move(data), stability);
  }
  if (order.action == Action::append && file.writable) {
    Buffer data = data_to_write(order.how);
    const auto placed = co_await files_.writer.append(signal, file, std::move(data), stability);
    co_return status_of(placed);
  }
  if (order.action == Action::sync) {
    co_return co_await client::fsync_file(signal, file);
  }
  if (order.action == Action::extents && file.writable && files_.context.server.features().copy) {
    co_return co_await use_extents(signal, file, order);
  }
  if ((order.action == Action::lock || order.action == Action::unlock) &&
      files_.context.server.features().locks) {
    co_return co_await use_locks(running, *descriptor, order);
  }
  if (order.action == Action::close) {
    among(open_, order.from).reset();
    co_return co_await client::flush_on_close(signal, file);
  }
  co_return co_await read(signal, file, order);
}

AsyncResult<void> Programs::read(client::Interruption* signal, client::OpenFile& file,
                                 Order order) {
  const liar::LyingServer& server = *mount_.server;
  const std::uint64_t sends_before = server.sends;
  const std::size_t size = among(kSizes, order.how);
  const auto data = co_await files_.reader.read(signal, file, among(kOffsets, order.how / 4), size);
  if (data) {
    require(data->size() <= size, "a read gives no more than was asked");
    for (const std::byte value : data->bytes()) {
      require(value == kWritten || value == std::byte{0} ||
                  server.last_send_of_byte[static_cast<std::size_t>(value)] > sends_before,
              "each byte is ours, or a hole's, or was sent during the read");
    }
  }
  co_return status_of(data);
}

AsyncResult<void> Programs::use_extents(client::Interruption* signal, client::OpenFile& file,
                                        Order order) {
  constexpr std::uint64_t kOffset = 100;
  if (order.how % 4 == 0) {
    const auto found =
        co_await files_.extents.seek(signal, file, kOffset, client::SeekTarget::data);
    require(!found || (*found >= kOffset && *found <= INT64_MAX), "a seek goes forward");
    co_return status_of(found);
  }
  if (order.how % 4 == 1) {
    const auto copied = co_await files_.extents.copy(signal, file, 0, file, kOffset, kOffset);
    require(!copied || *copied <= kOffset, "a copy does no more than was asked");
    co_return status_of(copied);
  }
  const auto change =
      order.how % 4 == 2 ? client::SpaceChange::allocate : client::SpaceChange::deallocate;
  co_return co_await files_.extents.change_space(signal, file, change, kOffset, kOffset);
}

AsyncResult<void> Programs::use_locks(Running& running, client::OpenFilePtr file, Order order) {
  constexpr std::array<nfs::LockRange, 4> kRanges{{{}, {0, 9}, {5, 19}, {30, 39}}};
  client::FileLocks& locks = files_.locks.of(*file->inode);
  const client::LocalLockOwner locker = order.to % 2;
  const nfs::RangeLock lock{among(kRanges, order.how), (order.how & 4) != 0
                                                           ? nfs::LockKind::shared
                                                           : nfs::LockKind::exclusive};
  const unsigned variant = order.how / 8 % 3;
  if (order.action == Action::lock) {
    const client::LockRequest request{locker, 1, lock, variant > 0, variant > 1};
    running.may_wait_for_ever = request.wait;
    co_return co_await locks.lock(&running.signal, file, request);
  }
  if (variant == 0) {
    co_return co_await locks.unlock(&running.signal, locker, lock.range);
  }
  if (variant == 1) {
    co_return co_await locks.release(&running.signal, locker);
  }
  const auto found = co_await locks.test(&running.signal, *file, locker, lock);
  require(!found || !*found || (*found)->lock.range.first <= (*found)->lock.range.last,
          "a lock that is in the way covers something");
  co_return status_of(found);
}

}  // namespace rpcrdma::fuzz
