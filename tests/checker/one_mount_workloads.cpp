// Processes on one mount change a file at the same time. They share a page cache, so they need no
// locks.
#include <fcntl.h>

#include <algorithm>

#include "model.hpp"
#include "workloads.hpp"

namespace checker {
namespace {

constexpr size_t kSlotLength = 64;
constexpr size_t kAppendLength = 700;

// Each process owns a slot of the file. A stale page shows when a neighbour's store writes it back.
void keep_slot(Process& process, size_t offset, IoMethod usual_way) {
  OpenFile file(process, O_RDWR);
  bool is_synced = true;
  for (int left = process.options().operations; left > 0; left--) {
    process.jitter();
    if (is_synced) {
      expect_on_server(process, offset, kSlotLength);
    }
    const IoMethod method = choose_method(
        process,
        {process.one_in(8) ? process.pick({IoMethod::kBuffered, IoMethod::kMapped}) : usual_way});
    write_and_model(process, file, method, offset, kSlotLength);
    if (process.one_in(2)) {
      const IoMethod back =
          choose_method(process, {IoMethod::kBuffered, IoMethod::kMapped, IoMethod::kSendfile});
      expect_range(process, kOwnWrites, file, back, offset, kSlotLength);
    }
    is_synced = left == 1 || !process.one_in(4);
    if (is_synced && process.one_in(3)) {
      file.close();
    } else if (is_synced) {
      file.sync(method);
    }
  }
  process.wait_at_barrier();
  expect_on_server(process, offset, kSlotLength);
}

void append_record(Process& process, OpenFile& file) {
  SharedFile& model = process.file();
  const Bytes data = make_data(model, 0, kAppendLength);
  file.write(IoMethod::kAppend, 0, data);
  const size_t end = file.position(IoMethod::kAppend);
  process.note("appended stamp {} up to {}", SharedFile::stamp_of(data[0]), end);
  if (end == 0 || end > kCapacity || end % kAppendLength != 0) {
    process.fail(kAppendsLand, fmt::format("expected the end of a record, got offset {}", end));
  }
  std::ranges::copy(data, model.bytes.begin() + (end - kAppendLength));
  model.size += kAppendLength;
  if (process.one_in(2)) {
    const IoMethod method =
        choose_method(process, {IoMethod::kBuffered, IoMethod::kMapped, IoMethod::kSendfile});
    expect_range(process, kAppendsLand, file, method, end - kAppendLength, kAppendLength);
  }
}

void append_in_rounds(Process& process, bool leads) {
  constexpr int kRecordsInRound = 4;
  OpenFile file(process, O_RDWR);
  for (int left = process.options().operations; left > 0; left -= kRecordsInRound) {
    for (int i = 0; i < kRecordsInRound; i++) {
      process.jitter();
      append_record(process, file);
      if (process.one_in(6)) {
        file.close();
      }
    }
    process.wait_at_barrier();
    if (leads) {
      expect_by_any_method(process, kAppendsLand, file);
      file.sync();
      expect_whole_on_server(process);
      if (process.file().size > kCapacity / 8) {
        file.truncate(0);
        resize_model(process.file(), 0);
      }
    }
    process.wait_at_barrier();
  }
}

}  // namespace

void plan_page(Plan& plan) {
  std::vector<SharedFile*> files;
  for (int view = 0; view < plan.options().mounts; view++) {
    const std::string name = fmt::format("page-{}", view_letter(plan.options(), view));
    SharedFile& file = plan.add_file(name, FileKind::kFixed, 4 * kBlock);
    const auto add = [&](size_t offset, IoMethod method) {
      plan.add_actors(file, view, 1, [=](Process& process) { keep_slot(process, offset, method); });
    };
    for (int i = 0; i < plan.options().processes; i++) {
      add(i * kSlotLength, IoMethod::kBuffered);
    }
    add(kBlock - kSlotLength, IoMethod::kMapped);
    add(2 * kBlock, IoMethod::kBuffered);
    files.push_back(&file);
  }
  plan.add_bystanders(files);
}

void plan_append(Plan& plan) {
  std::vector<SharedFile*> files;
  for (int view = 0; view < plan.options().mounts; view++) {
    const std::string name = fmt::format("append-{}", view_letter(plan.options(), view));
    SharedFile& file = plan.add_file(name, FileKind::kResized);
    file.period = kAppendLength;
    plan.add_actors(file, view, 1, [](Process& process) { append_in_rounds(process, true); });
    plan.add_actors(file, view, plan.options().processes,
                    [](Process& process) { append_in_rounds(process, false); });
    files.push_back(&file);
  }
  plan.add_bystanders(files);
}

}  // namespace checker
