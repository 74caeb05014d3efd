// Names are created, replaced, linked and removed while other views use them.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "model.hpp"
#include "workloads.hpp"

namespace checker {
namespace {

constexpr size_t kLongestVersion = 20000;

void create_with(Process& process, OpenFile& file, const Bytes& data) {
  process.require_success(file.try_open(IoMethod::kBuffered, O_CREAT | O_EXCL) ? 0 : -1);
  file.write(IoMethod::kBuffered, 0, data);
}

void rename_name(Process& process, const std::string& from, const std::string& to) {
  process.note("rename {} to {}", from, to);
  process.require_success(std::rename(process.path(from).c_str(), process.path(to).c_str()));
}

void link_name(Process& process, const std::string& from, const std::string& to) {
  process.note("link {} to {}", from, to);
  process.require_success(link(process.path(from).c_str(), process.path(to).c_str()));
}

void unlink_name(Process& process, const std::string& name) {
  process.note("unlink {}", name);
  process.require_success(unlink(process.path(name).c_str()));
}

// Some versions keep a second name for a while, so that a mount cannot count on ESTALE to learn
// that they were replaced.
void replace_repeatedly(Process& process) {
  SharedFile& model = process.file();
  const std::string name = model.name.data();
  std::string kept;
  model.is_replaced_on_server = process.on_server();
  for (int version = 1; version <= process.options().operations; version++) {
    const uint32_t opens = model.opens.value();
    const std::string draft = fmt::format("{}.{}", name, version);
    OpenFile file(process, O_RDWR, draft, process.view());
    create_with(process, file, contents_of_version(model, version));
    if (process.one_in(2) || process.options().allows("early-renames")) {
      file.close();
    }
    const bool keeps = kept.empty() && process.one_in(4);
    if (keeps) {
      kept = draft + ".kept";
      link_name(process, draft, kept);
    }
    process.maybe_pause();
    model.version_begun = version;
    rename_name(process, draft, name);
    model.version_published = version;
    file.close();
    if (!keeps && !kept.empty() && process.one_in(3)) {
      unlink_name(process, std::exchange(kept, ""));
    }
    // A writer on the server would otherwise finish before a mount had opened the name once.
    process.expect_to_wait();
    model.opens.await(opens + 1);
  }
}

// Returns false for an old version that the server may have yet to recall.
bool expect_version(Process& process, const Bytes& got, uint32_t least, uint32_t most,
                    bool may_lag) {
  uint32_t version = 0;
  if (got.size() < sizeof version) {
    process.fail(kDataBeforeName, fmt::format("expected one of versions {} to {}, got {} bytes",
                                              least, most, got.size()));
  }
  std::memcpy(&version, got.data(), sizeof version);
  const bool is_old = version < least && !process.options().allows("old-names");
  if (version > most || (is_old && !may_lag)) {
    process.fail(kNameIsCurrent,
                 fmt::format("expected one of versions {} to {}, got {}", least, most, version));
  }
  process.count(kNameIsCurrent);
  expect_bytes(process, kDataBeforeName, 0, contents_of_version(process.file(), version), got);
  return !is_old;
}

bool open_version(Process& process, uint32_t least, bool may_lag) {
  SharedFile& model = process.file();
  const auto is_excused = [&](std::string_view weakness) {
    return errno == ESTALE && process.options().allows(weakness) &&
           (model.version_begun > least || process.options().allows("old-names"));
  };
  OpenFile file(process, O_RDONLY);
  if (!file.try_open(IoMethod::kBuffered)) {
    if (!is_excused("stale-opens")) {
      process.fail_call(kNameOpens);
    }
    return true;
  }
  const uint32_t most = model.version_begun;
  process.count(kNameOpens);
  if (const auto got = file.try_read(IoMethod::kBuffered, 0, kLongestVersion + 1)) {
    return expect_version(process, *got, least, most, may_lag);
  }
  if (!is_excused("stale-reads")) {
    process.fail_call();
  }
  return true;
}

// A lease does not hold up a rename on the server, so the recall follows it. Here it must come
// within the time that tells a slow call from a hang.
void open_current_version(Process& process) {
  const uint32_t least = process.file().version_published;
  const bool is_recalled_late = process.file().is_replaced_on_server && !process.on_server() &&
                                process.options().allows("leases");
  const int64_t deadline =
      monotonic_microseconds() + int64_t{process.options().timeout} * 1'000'000;
  while (!open_version(process, least, is_recalled_late && monotonic_microseconds() < deadline)) {
    usleep(1000);
  }
}

void open_repeatedly(Process& process) {
  const uint32_t last = process.options().operations;
  for (bool more = true; more;) {
    more = process.file().version_published < last;
    process.jitter();
    open_current_version(process);
    process.file().opens.advance();
  }
}

// The writer keeps its descriptor open throughout, so no close sends the data for it.
void publish_and_remove(Process& process) {
  for (int i = 0; i < process.options().operations; i++) {
    const std::string draft = fmt::format("draft-{}.{}", process.index(), i);
    const std::string name = draft + ".published";
    const Bytes data = make_data(process.file(), 0, 1 + process.below(kLongestVersion));
    const bool links = process.one_in(2);
    OpenFile file(process, O_RDWR, draft, process.view());
    create_with(process, file, data);
    if (!links && process.options().allows("early-renames")) {
      file.sync();
    }
    (links ? link_name : rename_name)(process, draft, name);
    {
      const int views = process.options().view_count();
      const int other = (process.view() + 1 + static_cast<int>(process.below(views - 1))) % views;
      OpenFile published(process, O_RDONLY, name, other);
      expect_bytes(process, kDataBeforeName, 0, data,
                   published.read(IoMethod::kBuffered, 0, data.size() + 1));
    }
    unlink_name(process, name);
    if (links) {
      unlink_name(process, draft);
    }
    const Bytes later = make_data(process.file(), 0, data.size());
    file.write(IoMethod::kBuffered, 0, later);
    file.sync();
    expect_bytes(process, kUnlinkedStaysOpen, 0, later,
                 file.read(IoMethod::kBuffered, 0, later.size() + 1));
  }
}

// The mount may still believe that the name is absent, so only an odd error is a fault.
void bring_into_cache(Process& process, const std::string& name) {
  process.note("access {}", name);
  if (access(process.path(name).c_str(), F_OK) < 0 && errno != ENOENT && errno != ESTALE) {
    process.fail_call();
  }
}

// In each round one process or several try to create a name, and the winner then removes it.
void race_to_create(Process& process) {
  SharedFile& model = process.file();
  for (int round = 0; round < process.options().operations; round++) {
    // A mount caches a name that never existed differently from a name that it has seen removed.
    const std::string name =
        round % 4 < 2 ? model.name.data() : fmt::format("exclusive.{}", round / 4);
    const bool must_try = (process.index() + round * 3 + round / 4) % model.actors == 0;
    bool has_won = false;
    if (must_try || (round % 3 == 0 && process.one_in(2))) {
      OpenFile file(process, O_RDWR, name, process.view());
      has_won = file.try_open(IoMethod::kBuffered, O_CREAT | O_EXCL);
      if (!has_won && errno != EEXIST) {
        process.fail_call(kExclusiveCreate);
      }
      process.note("{}", has_won ? "created it" : "got EEXIST");
      model.winners += has_won ? 1 : 0;
    }
    process.wait_at_barrier();
    if (model.winners != 1) {
      process.fail(kExclusiveCreate, fmt::format("expected one process to create the name, got {}",
                                                 model.winners.load()));
    }
    process.maybe_pause();
    if (process.one_in(2)) {
      bring_into_cache(process, name);
    }
    process.wait_at_barrier();
    if (has_won) {
      process.count(kExclusiveCreate);
      unlink_name(process, name);
      model.winners = 0;
    }
    process.wait_at_barrier();
  }
}

}  // namespace

Bytes contents_of_version(SharedFile& file, uint32_t version) {
  const size_t length = 8 + size_t{version} * 7919 % (kLongestVersion - 8);
  Bytes data = make_data(file, 0, length, 1 + version % 31);
  std::memcpy(data.data(), &version, sizeof version);
  return data;
}

// A client that renames over a file which it has open first silly-renames that file, and for that
// moment other nodes find no such name. So a name's readers are either all on its writer's view, or
// all on the others.
void plan_replace(Plan& plan) {
  const Options& options = plan.options();
  for (int writer = 0; writer < options.view_count(); writer++) {
    SharedFile& file = plan.add_file(fmt::format("replaced-by-{}", view_letter(options, writer)),
                                     FileKind::kReplaced);
    plan.add_actors(file, writer, 1, replace_repeatedly);
    for (int reader = 0; reader < options.mounts; reader++) {
      plan.add_actors(file, reader, reader == writer ? 0 : options.processes, open_repeatedly);
    }
  }
  SharedFile& file = plan.add_file("replaced-within-A", FileKind::kReplaced);
  plan.add_actors(file, 0, 1, replace_repeatedly);
  plan.add_actors(file, 0, options.processes, open_repeatedly);
  plan.add_bystanders({&plan.add_file("beside-replaced", FileKind::kFixed, kBlock)});
}

void plan_publish(Plan& plan) {
  SharedFile& file = plan.add_file("drafts", FileKind::kAbsent);
  plan.add_actors_on_views(file, plan.options().view_count(), publish_and_remove);
  plan.add_bystanders({&plan.add_file("beside-drafts", FileKind::kFixed, kBlock)});
}

void plan_exclusive(Plan& plan) {
  SharedFile& file = plan.add_file("exclusive", FileKind::kAbsent);
  plan.add_actors_on_views(file, plan.options().view_count(), race_to_create);
  plan.add_bystanders({&file});
}

}  // namespace checker
