// Opening the store, and deciding who may reach what.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "storage/bytes.hpp"
#include "storage/store_state.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::uint16_t kFirstUnreservedPort = 1024;

/// What is left of `path` below the export, or nothing if it is not in there.
std::optional<std::string_view> below(const Export& entry, std::string_view path) {
  const auto rest = [&](std::string_view top) -> std::optional<std::string_view> {
    if (path == top) {
      return "";
    }
    const std::size_t size = top == "/" ? 0 : top.size();
    const bool inside = path.starts_with(top) && path[size] == '/';
    return inside ? std::optional(path.substr(size + 1)) : std::nullopt;
  };
  auto found = rest(entry.path);
  for (auto alias = entry.aliases.begin(); !found && alias != entry.aliases.end(); ++alias) {
    found = rest(*alias);
  }
  return found;
}

struct MountChoice {
  Volume* volume = nullptr;
  std::string_view rest;
};

/// The innermost export that holds `path` and lists the client; failing that, one that holds it.
MountChoice choose_export(const FileStore::State& state, const Address& client,
                          std::string_view path) {
  const auto rank = [&](const MountChoice& choice) {
    return std::pair(choice.volume->entry().rule_for(client) == nullptr, choice.rest.size());
  };
  MountChoice best;
  for (const auto& [id, volume] : state.volumes) {
    const auto rest = below(volume->entry(), path);
    if (rest && (best.volume == nullptr || rank({volume.get(), *rest}) < rank(best))) {
      best = {volume.get(), *rest};
    }
  }
  return best;
}

Result<Node> open_root(const Export& entry) {
  auto root = Node::adopt(::open(entry.path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!root) {
    return errno_error(root.error().number, "cannot export " + entry.path);
  }
  if (::access(root->magic_path().c_str(), F_OK) != 0) {
    return Error{ErrorCode::system, ENOENT, "the server needs /proc; mount it"};
  }
  if (const auto self = root->child("."); !self || !root->permits(F_OK)) {
    Error error = errno_error(self ? ENOSYS : self.error().number, "cannot export " + entry.path);
    error.message += "; it takes the right to search the folder, and Linux 5.8 or later";
    return error;
  }
  return std::move(*root);
}

}  // namespace

FileStore::State::State(ExportTable table, StateFolder opened, std::shared_ptr<Logger> log)
    : exports(std::move(table)),
      folder(std::move(opened)),
      logger(std::move(log)),
      codec(folder.key),
      refusals(logger),
      epoch(random_u64()) {}

Result<void> FileStore::State::add_volume(const Export& entry, bool always_index) {
  auto root = open_root(entry);
  if (!root) {
    return root.error();
  }
  auto volume = std::make_unique<Volume>(entry, std::move(*root), epoch, logger.get());
  if (const auto twin = volumes.find(volume->id()); twin != volumes.end()) {
    return invalid_argument(fmt::format("handles cannot tell {} from {}; give each its own fsid=",
                                        entry.path, twin->second->entry().path));
  }
  auto locator = always_index ? nullptr : make_kernel_locator(volume->root());
  if (!locator && !index) {
    auto opened = HandleIndex::open(folder.path / "index");
    if (!opened) {
      return opened.error();
    }
    index = std::move(*opened);
  }
  const std::string handles = locator ? "kernel" : "indexed";
  volume->use(locator ? std::move(locator)
                      : make_indexed_locator(volume->root(), volume->id(), *index));
  volumes[volume->id()] = std::move(volume);
  if (logger) {
    logger->write({LogLevel::info,
                   "exported",
                   fmt::format("exporting {} with {} handles", entry.path, handles),
                   {{"export", entry.path}, {"handles", handles}}});
  }
  return {};
}

Outcome<ExportOptions> FileStore::State::admit(const Caller& caller, const Export& entry,
                                               Intent intent) {
  const ClientRule* rule = entry.rule_for(caller.peer);
  if (rule == nullptr) {
    refusals.write(caller.peer, "not_listed",
                   fmt::format("{} is not exported to it; add {} to the clients of that export",
                               entry.path, caller.peer.host()));
    return Errno{EACCES};
  }
  if (rule->options.secure && !caller.any_port && caller.peer.port() >= kFirstUnreservedPort) {
    refusals.write(
        caller.peer, "insecure_port",
        fmt::format("{} needs a source port below 1024; mount as root, or add 'insecure' "
                    "at {} (the Linux client needs that on RDMA, siw included)",
                    entry.path, rule->origin));
    return Errno{EACCES};
  }
  if (intent == Intent::change && !rule->options.writable) {
    refusals.write(caller.peer, "read_only",
                   fmt::format("{} is read-only for it; to allow changes, add 'rw' at {}",
                               entry.path, rule->origin));
    return Errno{EROFS};
  }
  return rule->options;
}

Outcome<Target> FileStore::State::reach(const Caller& caller, HandleView handle, Intent intent) {
  const auto contents = codec.decode(handle);
  if (!contents) {
    refusals.write(caller.peer, "bad_handle",
                   "its file handle was not made with this server's key; mount again, or start the "
                   "server with the state folder that it had before");
    return contents.error();
  }
  const auto found = volumes.find(contents->export_id);
  if (found == volumes.end() || found->second->locator().kind() != contents->file.kind) {
    refusals.write(caller.peer, "unknown_export",
                   "its file handle is for a folder that is no longer exported, or was exported "
                   "with another fsid or other privileges; restore the export, or mount again");
    return Errno{ESTALE};
  }
  Volume& volume = *found->second;
  const auto options = admit(caller, volume.entry(), intent);
  if (!options) {
    return options.error();
  }
  auto node = volume.locator().find(contents->file);
  if (!node) {
    return node.error();
  }
  return Target{volume, *options, options->squash(caller.claimed), std::move(*node)};
}

Outcome<Target> FileStore::State::reach_folder(const Caller& caller, HandleView handle,
                                               Intent intent) {
  auto target = reach(caller, handle, intent);
  if (target && !target->node.is_folder()) {
    return Errno{ENOTDIR};
  }
  return target;
}

Outcome<File> FileStore::State::publish(Volume& volume, const Node& parent, const std::string& name,
                                        const Node& file, bool just_created) const {
  Sighting seen = volume.locator().observe(is_dot_or_dot_dot(name) ? "" : name, file);
  seen.just_created = just_created;
  if (const auto identified = volume.locator().identify(parent, {&seen, 1}); !identified) {
    return identified.error();
  }
  return File{codec.encode(volume.id(), *seen.id), volume.seen(file)};
}

Errno FileStore::State::explain_crossing(const Caller& caller, const Volume& volume,
                                         std::string_view name, Errno failure) {
  if (failure.number != EXDEV) {
    return failure;
  }
  refusals.write(caller.peer, "other_file_system",
                 fmt::format("'{}' below {} is another file system; export and mount it separately",
                             name, volume.entry().path));
  return {EACCES};
}

FileStore::FileStore(std::unique_ptr<State> state) : state_(std::move(state)) {}
FileStore::~FileStore() = default;

Result<std::unique_ptr<FileStore>> FileStore::open(ExportTable exports,
                                                   const StoreOptions& options) {
  auto folder = StateFolder::open(options.state_folder);
  if (!folder) {
    return folder.error();
  }
  auto state = std::make_unique<State>(std::move(exports), std::move(*folder), options.logger);
  for (const Export& entry : state->exports) {
    if (const auto added = state->add_volume(entry, options.always_index); !added) {
      return added.error();
    }
  }
  ::umask(0);
  return std::unique_ptr<FileStore>(new FileStore(std::move(state)));
}

const ExportTable& FileStore::exports() const noexcept { return state_->exports; }

Outcome<Handle> FileStore::mount(const Caller& caller, std::string_view path) {
  // The path is matched as text, so a client cannot make the server look outside its exports.
  const std::string wanted = normal_path(path);
  const auto [volume, rest] = choose_export(*state_, caller.peer, wanted);
  if (volume == nullptr) {
    state_->refusals.write(
        caller.peer, "not_exported",
        fmt::format("{} is not in any export; correct the path, or export it", wanted));
    return Errno{EACCES};
  }
  if (const auto admitted = state_->admit(caller, volume->entry(), Intent::look); !admitted) {
    return admitted.error();
  }
  auto folder = volume->root().child(".");
  auto file = folder ? state_->publish(*volume, *folder, ".", *folder) : folder.error();
  for (const std::filesystem::path& step : std::filesystem::path(rest)) {
    if (!file) {
      break;
    }
    const auto name = checked_name(step.native());
    auto next = name ? folder->child(*name) : name.error();
    if (!next || !next->is_folder()) {
      const Errno why = next ? Errno{ENOTDIR} : next.error();
      if (why.number != EXDEV) {
        state_->refusals.write(caller.peer, "no_folder",
                               fmt::format("cannot mount {}: {}; name a folder, through no symlink",
                                           wanted, describe_errno(why.number)));
      }
      return state_->explain_crossing(caller, *volume, step.native(), why);
    }
    file = state_->publish(*volume, *folder, *name, *next);
    folder = std::move(next);
  }
  if (!file) {
    return file.error();
  }
  return std::move(file->handle);
}

}  // namespace rpcrdma::storage
