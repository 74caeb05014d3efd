// Opening the store and its exports, and the way from a handle or a path to a file.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "server/exports/table/export_path.hpp"
#include "server/vfs/bytes.hpp"
#include "server/vfs/store_state.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

Error cannot_export(const Export& entry, int number) {
  Error error = errno_error(number, "cannot export " + entry.path);
  if (is_file_system_fault(number)) {
    error.code = ErrorCode::unreachable;
    error.message += "; it is served once its file system works";
  } else if (number == ELOOP) {
    error.message = fmt::format(
        "cannot export {}: a symlink has appeared in its path; remove it, or reload", entry.path);
  } else if (number == EACCES || number == ENOSYS) {
    error.message += "; it takes the right to search the directory, and Linux 5.8 or later";
  }
  return error;
}

Result<Node> open_root(const Export& entry) {
  auto root = open_resolved(entry.path);
  if (!root) {
    return cannot_export(entry, root.error().number);
  }
  if (::access("/proc/self/fd", F_OK) != 0) {
    return Error{ErrorCode::system, ENOENT, "the server needs /proc; mount it"};
  }
  if (const auto self = root->child("."); !self || !root->permits(F_OK)) {
    return cannot_export(entry, self ? errno : self.error().number);
  }
  return std::move(*root);
}

ServedExports::Opener opener_of(std::shared_ptr<FileStore::State> state, bool is_reload = false) {
  return [held = std::move(state), is_reload](const Export& entry) {
    return held->open_volume(entry, is_reload);
  };
}

/// For `subtree_check`: the caller must be able to search each directory from the root to the file.
Outcome<void> check_way_to(const Node& file, const Node& root, const Credentials& who) {
  const std::string way = std::filesystem::path(file.path()).lexically_relative(root.path());
  return act_as(who, [&]() -> Outcome<void> {
    const UniqueFd found(::openat(root.fd(), way.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    return !found && errno == EACCES && !file.same_file(root) ? Errno{EACCES} : Outcome<void>();
  });
}

}  // namespace

FileStore::State::State(StateDirectory opened, const StoreOptions& options)
    : directory(std::move(opened)),
      logger(options.logger),
      codec(directory.key),
      refusals(logger),
      awaits_file_systems(options.awaits_file_systems),
      always_index(options.always_index),
      names(options.names),
      exports(names, options.manage_gids, refusals, logger.get()) {}

Result<void> FileStore::State::open_index() {
  if (const std::lock_guard lock(index_mutex); !index) {
    auto opened = HandleIndex::open(directory.path / "index");
    if (!opened) {
      return opened.error();
    }
    index = std::move(*opened);
  }
  return {};
}

std::atomic<WriteEpoch>& FileStore::State::epoch_of(ExportId id) {
  const std::lock_guard lock(epochs_mutex);
  return epochs.try_emplace(id, random_u64()).first->second;
}

Result<std::shared_ptr<Volume>> FileStore::State::open_volume(const Export& entry, bool is_reload) {
  auto root = open_root(entry);
  if (!root) {
    return root.error();
  }
  ExportIdentity identity = history.identify(entry, *root);
  if (auto objection = history.objection(entry.path, identity.placement, *root, is_reload);
      objection && awaits_file_systems) {
    return Error{ErrorCode::unreachable, ServedExports::kMisplaced, std::move(*objection)};
  }
  std::atomic<WriteEpoch>& epoch = epoch_of(identity.id);
  auto volume =
      std::make_shared<Volume>(entry, std::move(*root), std::move(identity), epoch, logger.get());
  // The index finds a file by its names from the root down, which proves that it is in the export.
  const bool by_names = always_index || entry.any_rule_has(&ExportOptions::subtree_check);
  auto locator = by_names ? nullptr : make_kernel_locator(volume->root());
  const bool needs_index = !locator || entry.any_rule_has(&ExportOptions::crossmnt);
  if (const auto opened = needs_index ? open_index() : Result<void>(); !opened) {
    return opened.error();
  }
  volume->use(locator ? std::move(locator)
                      : make_indexed_locator(volume->root(), volume->id(), *index));
  return volume;
}

Outcome<Target> FileStore::State::reach(const Caller& caller, HandleView handle, Intent intent) {
  auto contents = codec.decode(handle);
  if (!contents) {
    refusals.write(caller.peer, "bad_handle",
                   "its file handle was not made with this server's key; mount again, or start the "
                   "server with the state directory that it had before");
    return contents.error();
  }
  if (contents->file.kind == HandleKind::pseudo) {
    return Errno{intent == Intent::change ? EROFS : EISDIR};
  }
  auto grant = exports.admit(caller, contents->export_id, intent);
  if (!grant) {
    return grant.error();
  }
  auto branch = contents->branch ? reach_branch(caller, *grant, *contents->branch)
                                 : std::shared_ptr<Volume>();
  if (!branch) {
    return branch.error();
  }
  Volume& volume = *branch ? **branch : *grant->volume;
  if (volume.locator().kind() != contents->file.kind) {
    refusals.write(caller.peer, "other_handle_kind",
                   "its file handle was made by a server with other privileges; start this one "
                   "as that one was, or mount again");
    return Errno{ESTALE};
  }
  auto node = volume.locator().find(contents->file);
  if (!node) {
    auto kept = caller.has_it_open ? held->find(handle) : node.error();
    if (!kept || (grant->options.subtree_check && kept->attributes.links > 0)) {
      return volume.noted(node.error());
    }
    node = std::move(kept);
  } else if (grant->options.subtree_check && !caller.is_mounting) {
    if (const auto open = check_way_to(*node, grant->volume->root(), grant->who); !open) {
      return open.error();
    }
  }
  return Target{
      volume,           grant->options,           std::move(grant->who), std::move(contents->file),
      std::move(*node), std::move(grant->volume), std::move(*branch),    caller.open};
}

Outcome<Target> FileStore::State::reach_directory(const Caller& caller, HandleView handle,
                                                  Intent intent) {
  auto target = reach(caller, handle, intent);
  if (target && !target->node.is_directory()) {
    return Errno{ENOTDIR};
  }
  if (target && target->node.same_file(directory.node)) {
    refusals.write(caller.peer, "state_folder",
                   "the state directory holds the key to every handle, so no client may enter it");
    return Errno{EACCES};
  }
  return target;
}

bool FileStore::State::in_different_exports(HandleView one, HandleView other) const {
  const auto first = codec.decode(one);
  const auto second = codec.decode(other);
  return first && second && first->export_id != second->export_id;
}

Result<void> FileStore::State::serve(const ExportTable& table, const ServedExports::Opener& open,
                                     bool is_reload) {
  auto next = std::make_shared<const PseudoTree>(table, wall_clock_now());
  if (auto replaced = exports.replace(table, open); !replaced) {
    return replaced;
  }
  {
    const std::lock_guard lock(tree_mutex);
    tree = std::move(next);
  }
  if (is_reload) {
    history.forget_all_but(table);
  }
  history.remember(exports.identities(), logger.get());
  return {};
}

Outcome<File> FileStore::State::publish(Volume& volume, const Node& parent, const std::string& name,
                                        const Node& file, bool just_created) const {
  Sighting seen = volume.locator().observe(is_dot_or_dot_dot(name) ? "" : name, file);
  seen.just_created = just_created;
  if (const auto identified = volume.locator().identify(parent, {&seen, 1}); !identified) {
    return identified.error();
  }
  return File{codec.encode(volume.export_id(), *seen.id, volume.branch()), volume.seen(file)};
}

Outcome<File> FileStore::State::publish_root(Volume& volume) const {
  const auto root = volume.root().child(".");
  return root ? publish(volume, *root, ".", *root) : root.error();
}

FileStore::FileStore(std::shared_ptr<State> state) : state_(std::move(state)) {}
FileStore::~FileStore() = default;

Result<std::unique_ptr<FileStore>> FileStore::open(const ExportTable& exports,
                                                   const StoreOptions& options) {
  auto directory = StateDirectory::open(options.state_directory);
  if (!directory) {
    return directory.error();
  }
  auto state = std::make_shared<State>(std::move(*directory), options);
  if (const auto loaded = state->history.load(state->directory.path); !loaded) {
    return loaded.error();
  }
  if (const auto served = state->serve(exports, opener_of(state), false); !served) {
    return served.error();
  }
  ::umask(0);
  return std::unique_ptr<FileStore>(new FileStore(std::move(state)));
}

Result<void> FileStore::reload(const ExportTable& exports) {
  auto replaced = state_->serve(exports, opener_of(state_, true), true);
  if (replaced) {
    state_->names.expire_all();
  }
  return replaced;
}

void FileStore::recheck_exports() {
  state_->exports.recheck(opener_of(state_));
  state_->history.remember(state_->exports.identities(), state_->logger.get());
}

bool FileStore::needs_rechecks() const {
  return state_->exports.needs_rechecks() || !state_->history.is_saved();
}

const std::filesystem::path& FileStore::state_directory() const noexcept {
  return state_->directory.path;
}

std::vector<ExportStatus> FileStore::exports() const { return state_->exports.list(); }

Route FileStore::route(const Caller& caller, HandleView file) const {
  if (is_pseudo(file)) {
    return {.lane = kPseudoLane};
  }
  const auto contents = state_->codec.decode(file);
  return contents ? state_->exports.route(caller, contents->export_id) : Route();
}

Route FileStore::route_mount(const Caller& caller, std::string_view path) const {
  return state_->exports.route(caller, path);
}

void FileStore::learn(const Question& question) { state_->names.learn(question); }

Explanation FileStore::explain(const Address& client, std::string_view path) {
  while (const auto question = route_mount({.peer = client, .any_port = true}, path).question) {
    learn(*question);
  }
  return state_->exports.explain(client, path);
}

}  // namespace rpcrdma::storage
