// Processes on all views share a file under locks, and keep it open and mapped between them.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "model.hpp"
#include "workloads.hpp"

namespace checker {
namespace {

enum class LockKind { kPosix, kOpenFile, kFlock };

// Neighbouring records share a page, which a client must therefore not write back whole.
constexpr size_t kRecordLength = 3000;
constexpr size_t kRecords = 6;

// A length of 0 means the whole file. A handled signal may interrupt any request for a lock.
void set_lock(Process& process, OpenFile& file, LockKind kind, short type, size_t offset = 0,
              size_t length = 0) {
  const int descriptor = file.descriptor();
  const char* verb = type == F_UNLCK ? "unlock" : type == F_RDLCK ? "lock shared" : "lock";
  if (kind == LockKind::kFlock) {
    const int operation = type == F_UNLCK ? LOCK_UN : type == F_RDLCK ? LOCK_SH : LOCK_EX;
    process.note("{} by flock", verb);
    process.expect_to_wait();
    process.require_success(TEMP_FAILURE_RETRY(flock(descriptor, operation)));
    return;
  }
  struct flock range{};
  range.l_type = type;
  range.l_start = static_cast<off_t>(offset);
  range.l_len = static_cast<off_t>(length);
  const bool is_posix = kind == LockKind::kPosix;
  process.note("{} by {}, start {} length {}", verb, is_posix ? "F_SETLKW" : "F_OFD_SETLKW", offset,
               length);
  process.expect_to_wait();
  process.require_success(
      TEMP_FAILURE_RETRY(fcntl(descriptor, is_posix ? F_SETLKW : F_OFD_SETLKW, &range)));
}

void enter_range(Process& process, size_t range, short type) {
  std::atomic<int>& holders = process.file().holders.at(range);
  const int others = type == F_RDLCK ? holders++ : holders.exchange(-1);
  if (others < 0 || (others > 0 && type == F_WRLCK)) {
    process.fail(kLockExcludes, "expected to wait, got a lock that conflicts with one still held");
  }
  process.count(kLockExcludes);
  process.note("has the lock");
}

void leave_range(Process& process, size_t range, short type) {
  process.file().holders.at(range) += type == F_RDLCK ? -1 : 1;
}

void use_under_lock(Process& process, OpenFile& file, bool may_change) {
  if (choose_direct(process)) {
    expect_whole(process, kLockSeesHolder, file,
                 choose_method(process, {IoMethod::kDirect, IoMethod::kAsync}));
    if (may_change) {
      change_directly(process, file);
    }
    return;
  }
  const size_t size = process.file().size;
  // An append must find the end of the file by itself, with no stat beforehand to refresh the
  // cached size.
  if (may_change && size + 4 <= kCapacity && process.one_in(5) &&
      !process.options().avoids("append")) {
    write_and_model(process, file, IoMethod::kAppend, size, 4);
    expect_size(process, kLockSeesHolder, size + 4, file.position(IoMethod::kAppend));
  }
  expect_by_any_method(process, kLockSeesHolder, file);
  if (may_change) {
    change_cached(process, file);
  }
}

void lock_whole_file(Process& process, std::initializer_list<LockKind> kinds) {
  OpenFile file(process, O_RDWR);
  for (int left = process.options().operations; left > 0; left--) {
    const LockKind kind = process.pick(kinds);
    const short type = process.one_in(4) ? F_RDLCK : F_WRLCK;
    process.jitter();
    set_lock(process, file, kind, type);
    enter_range(process, 0, type);
    process.maybe_pause();
    use_under_lock(process, file, type == F_WRLCK);
    leave_range(process, 0, type);
    if (process.one_in(8)) {
      file.close();
    } else {
      set_lock(process, file, kind, F_UNLCK);
    }
  }
}

void lock_records(Process& process) {
  OpenFile file(process, O_RDWR);
  for (int left = process.options().operations; left > 0; left--) {
    const LockKind kind = process.pick({LockKind::kPosix, LockKind::kOpenFile});
    const short type = process.one_in(4) ? F_RDLCK : F_WRLCK;
    const size_t record = process.below(kRecords);
    const size_t start = record * kRecordLength;
    const auto expect_record = [&](Promise promise) {
      const IoMethod method =
          choose_method(process, {IoMethod::kBuffered, IoMethod::kMapped, IoMethod::kSendfile});
      expect_range(process, promise, file, method, start, kRecordLength);
    };
    process.jitter();
    set_lock(process, file, kind, type, start, kRecordLength);
    enter_range(process, record, type);
    expect_record(kLockSeesHolder);
    if (type == F_WRLCK) {
      // No store through the mapping: that would write the neighbours' old bytes back too.
      const size_t skipped = process.below(kRecordLength);
      write_and_model(process, file, IoMethod::kBuffered, start + skipped,
                      1 + process.below(kRecordLength - skipped));
      if (process.one_in(2)) {
        expect_record(kOwnWrites);
      }
    }
    leave_range(process, record, type);
    set_lock(process, file, kind, F_UNLCK, start, kRecordLength);
  }
}

// The next process has its descriptor ready, and asks as soon as the last one's close returns.
void pass_flock_by_closing(Process& process) {
  for (int left = process.options().operations; left > 0; left--) {
    OpenFile file(process, O_RDWR);
    const int descriptor = file.descriptor();
    process.take_turn();
    process.note("flock LOCK_EX|LOCK_NB");
    process.require_success(TEMP_FAILURE_RETRY(flock(descriptor, LOCK_EX | LOCK_NB)),
                            kCloseFreesFlock);
    process.count(kCloseFreesFlock);
    use_under_lock(process, file, true);
    file.close();
    process.end_turn();
  }
}

int views_that_lock(const Options& options) {
  return options.avoids("server-locks") ? options.mounts : options.view_count();
}

}  // namespace

// On the server a flock and a client's lock do not exclude each other, so only mounts take flocks.
void plan_locks(Plan& plan) {
  SharedFile& by_fcntl = plan.add_file("under-fcntl", FileKind::kResized);
  plan.add_actors_on_views(by_fcntl, views_that_lock(plan.options()), [](Process& process) {
    lock_whole_file(process, {LockKind::kPosix, LockKind::kOpenFile});
  });
  SharedFile& by_flock = plan.add_file("under-flock", FileKind::kResized);
  plan.add_actors_on_views(by_flock, plan.options().mounts,
                           [](Process& process) { lock_whole_file(process, {LockKind::kFlock}); });
  plan.add_bystanders({&by_fcntl, &by_flock});
}

void plan_ranges(Plan& plan) {
  SharedFile& file = plan.add_file("ranges", FileKind::kFixed, kRecords * kRecordLength);
  plan.add_actors_on_views(file, views_that_lock(plan.options()), lock_records);
  plan.add_bystanders({&file});
}

void plan_flock(Plan& plan) {
  SharedFile& file = plan.add_file("flock", FileKind::kResized);
  plan.add_actors_on_views(file, plan.options().mounts, pass_flock_by_closing);
  plan.add_bystanders({&file});
}

}  // namespace checker
