// Processes on all views take turns at a file, with no lock that the file system knows of.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "model.hpp"
#include "workloads.hpp"

namespace checker {
namespace {

void look_after_open(Process& process) {
  // Linux's client keeps its cached pages while it has the file open for writing.
  OpenFile file(process, O_RDONLY);
  if (choose_direct(process)) {
    expect_whole(process, kOpenSeesClose, file,
                 choose_method(process, {IoMethod::kDirect, IoMethod::kAsync}));
  }
  expect_by_any_method(process, kOpenSeesClose, file);
}

void change_and_close(Process& process) {
  OpenFile file(process, O_RDWR);
  if (process.one_in(4)) {
    process.require_success(file.try_open(IoMethod::kBuffered, O_TRUNC) ? 0 : -1, kNameOpens);
    resize_model(process.file(), 0);
  }
  if (choose_direct(process)) {
    change_directly(process, file);
  } else {
    change_cached(process, file);
  }
  if (process.one_in(3)) {
    file.sync();
    expect_whole_on_server(process);
  }
}

void hand_over(Process& process) {
  for (int left = process.options().operations; left > 0; left--) {
    process.take_turn();
    look_after_open(process);
    change_and_close(process);
    process.maybe_pause();
    process.end_turn();
  }
}

// The descriptor stays open, so nothing but O_DIRECT tells the mount to ask the server.
void share_directly(Process& process) {
  OpenFile file(process, O_RDWR);
  file.descriptor(IoMethod::kDirect);
  for (int left = process.options().operations; left > 0; left--) {
    process.take_turn();
    expect_whole(process, kDirectSeesDirect, file,
                 choose_method(process, {IoMethod::kDirect, IoMethod::kAsync}));
    if (process.file().size > kCapacity / 2 && process.one_in(2)) {
      const size_t size = process.below(4) * kBlock;
      OpenFile(process, O_RDWR).truncate(size);
      resize_model(process.file(), size);
    }
    change_directly(process, file);
    process.end_turn();
  }
}

bool had_room(Process& process, bool succeeded) {
  if (!succeeded && errno != ENOSPC && errno != EDQUOT) {
    process.fail_call();
  }
  if (!succeeded) {
    process.note("got ENOSPC");
  }
  return succeeded;
}

// An O_DIRECT descriptor stays open from turn to turn, so that its mount's cached size goes stale.
bool extend_and_sync(Process& process, OpenFile& file, const Bytes& data) {
  const IoMethod method = choose_method(
      process, {IoMethod::kDirect, IoMethod::kAsync, IoMethod::kBuffered, IoMethod::kAppend});
  const bool is_cached = method == IoMethod::kBuffered || method == IoMethod::kAppend;
  if (is_cached) {
    had_room(process, file.try_close());
  }
  bool stored = had_room(process, file.try_write(method, process.file().size, data));
  process.note("fsync");
  stored = had_room(process, fsync(file.descriptor(method)) == 0) && stored;
  if (is_cached) {
    had_room(process, file.try_close());
  }
  return stored;
}

// Removes whatever part of a failed write did arrive, and perhaps makes room for the next.
void cut_back(Process& process) {
  const size_t blocks = process.file().size / kBlock;
  const size_t size = (process.one_in(2) ? blocks : process.below(blocks + 1)) * kBlock;
  OpenFile file(process, O_RDWR);
  file.truncate(size);
  resize_model(process.file(), size);
  had_room(process, file.try_close());
}

void write_until_full(Process& process) {
  OpenFile file(process, O_RDWR);
  for (int left = process.options().operations; left > 0; left--) {
    process.take_turn();
    SharedFile& model = process.file();
    const size_t size = model.size;
    const Bytes data = make_data(model, size, (1 + process.below(12)) * kBlock);
    if (size + data.size() > kCapacity) {
      cut_back(process);
    } else if (extend_and_sync(process, file, data)) {
      add_to_model(model, size, data);
      expect_whole_on_server(process);
    } else {
      expect_bytes(process, kFailureKeepsData, 0, std::span(model.bytes).first(size),
                   read_from_server(process, 0, size));
      had_room(process, file.try_close());
      cut_back(process);
      file.descriptor(choose_method(process, {IoMethod::kDirect}));
    }
    process.end_turn();
  }
  had_room(process, file.try_close());
}

}  // namespace

void plan_handover(Plan& plan) {
  SharedFile& file = plan.add_file("handover", FileKind::kResized);
  plan.add_actors_on_views(file, plan.options().view_count(), hand_over);
  plan.add_bystanders({&file});
}

void plan_direct(Plan& plan) {
  SharedFile& file = plan.add_file("direct", FileKind::kResized);
  plan.add_actors_on_views(file, plan.options().view_count(), share_directly);
  plan.add_bystanders({&file});
}

void plan_full(Plan& plan) {
  SharedFile& file = plan.add_file("full", FileKind::kResized);
  // With a second writer on its mount, a process could not count on its open to refresh the pages.
  for (int view = 0; view < plan.options().view_count(); view++) {
    plan.add_actors(file, view, 1, write_until_full);
  }
  plan.add_bystanders({&file});
}

}  // namespace checker
