// Opening the store and its exports, and verify_handle(), which resolves a file handle and checks
// the caller's access to its export, as nfsd's fh_verify does.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "server/exports/table/export_path.hpp"
#include "server/vfs/bytes.hpp"
#include "server/vfs/store_state.hpp"
#include "support/descriptor_shares.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

Error cannot_export(const ExportEntry& entry, int number) {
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

Result<Inode> open_root(const ExportEntry& entry) {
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
  return [held = std::move(state), is_reload](const ExportEntry& entry) {
    return held->open_export(entry, is_reload);
  };
}

/// For `subtree_check`: the caller must be able to search each directory from the root to the file.
ErrnoOr<void> check_subtree(const Inode& file, const Inode& root, const Credentials& who) {
  const std::string way = std::filesystem::path(file.path()).lexically_relative(root.path());
  return act_as(who, [&]() -> ErrnoOr<void> {
    const UniqueFd found(::openat(root.fd(), way.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    return !found && errno == EACCES && !file.same_file(root) ? Errno{EACCES} : ErrnoOr<void>();
  });
}

/// An open must outlast an idle submount, so the parent export's cache holds a submount's files,
/// by the file id as their handles have it.
FileId id_for_holding(const Export& exp, FileId id) {
  if (const auto submount = exp.submount()) {
    std::string prefix;
    append_u64(prefix, *submount);
    id.bytes.insert(0, prefix);
  }
  return id;
}

/// Finds a handle's inode, with fresh attributes. `cached` is the file's entry, or null.
ErrnoOr<Inode> resolve(Export& exp, const FileId& id, const FileCache::Ref& cached) {
  if (cached && exp.files().is_local()) {
    if (Inode inode = cached->inode(); inode.refresh() && exp.resolver().is_still_inside(inode)) {
      return inode;
    }
  } else if (exp.files().is_local()) {
    if (auto held = exp.files().find_held(id); held && exp.resolver().is_still_inside(*held)) {
      return held;
    }
  }
  resume_own_identity();
  return exp.resolver().find(id);
}

}  // namespace

std::shared_ptr<const HeldFile> VerifiedHandle::hold() const {
  return parent_export->files().hold(id_for_holding(exp, cached->id()), inode);
}

FileStore::State::State(StateDirectory opened, const StoreOptions& options)
    : directory(std::move(opened)),
      logger(options.logger),
      codec(directory.key),
      refusals(logger),
      awaits_file_systems(options.awaits_file_systems),
      always_index(options.always_index),
      nss_cache(options.names),
      leases(directory.path, descriptor_shares().all),
      exports(nss_cache, options.manage_gids, refusals, logger.get()) {}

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

std::atomic<WriteVerifier>& FileStore::State::write_verifier_of(ExportId id) {
  const std::lock_guard lock(write_verifiers_mutex);
  return write_verifiers.try_emplace(id, random_u64()).first->second;
}

Result<std::shared_ptr<Export>> FileStore::State::open_export(const ExportEntry& entry,
                                                              bool is_reload) {
  auto root = open_root(entry);
  if (!root) {
    return root.error();
  }
  ExportIdentity identity = history.identify(entry, *root);
  if (auto reason_to_wait =
          history.reason_to_wait(entry.path, identity.placement, *root, is_reload);
      reason_to_wait && awaits_file_systems) {
    return Error{ErrorCode::unreachable, ServedExports::kMisplaced, std::move(*reason_to_wait)};
  }
  std::atomic<WriteVerifier>& write_verifier = write_verifier_of(identity.id);
  auto exp = std::make_shared<Export>(entry, std::move(*root), std::move(identity), write_verifier,
                                      logger.get());
  // The index finds a file by its names from the root down, which proves that it is in the export.
  const bool by_names = always_index || entry.any_rule_has(&ExportOptions::subtree_check);
  auto resolver = by_names ? nullptr : make_kernel_resolver(exp->root());
  const bool needs_index = !resolver || entry.any_rule_has(&ExportOptions::crossmnt);
  if (const auto opened = needs_index ? open_index() : Result<void>(); !opened) {
    return opened.error();
  }
  exp->use(resolver ? std::move(resolver) : make_indexed_resolver(exp->root(), exp->id(), *index));
  return exp;
}

ErrnoOr<HandleContents> FileStore::State::decode(const NfsCaller& caller, HandleView handle) const {
  Admission* const known = caller.admission.get();
  if (known != nullptr && !handle.empty() &&
      std::ranges::equal(handle, std::span(known->handle).first(known->handle_size))) {
    return known->contents;
  }
  auto contents = codec.decode(handle);
  if (known != nullptr && contents) {
    std::ranges::copy(handle, known->handle.begin());
    known->handle_size = handle.size();
    known->contents = *contents;
  }
  return contents;
}

ErrnoOr<VerifiedHandle> FileStore::State::verify_handle(const NfsCaller& caller, HandleView handle,
                                                        Intent intent, std::optional<Use> use) {
  resume_own_identity();
  return verify_as_anyone(caller, handle, intent, use);
}

ErrnoOr<VerifiedHandle> FileStore::State::verify_as_anyone(const NfsCaller& caller,
                                                           HandleView handle, Intent intent,
                                                           std::optional<Use> use) {
  auto contents = decode(caller, handle);
  if (!contents) {
    refusals.write(caller.peer, "bad_handle",
                   "its file handle was not made with this server's key; mount again, or start the "
                   "server with the state directory that it had before");
    return contents.error();
  }
  if (contents->file.kind == HandleKind::pseudo) {
    return Errno{intent == Intent::modify ? EROFS : EISDIR};
  }
  auto grant = exports.admit(caller, contents->export_id, intent);
  if (!grant) {
    return grant.error();
  }
  auto submount = contents->submount ? verify_submount(caller, *grant, *contents->submount)
                                     : std::shared_ptr<Export>();
  if (!submount) {
    return submount.error();
  }
  Export& exp = *submount ? **submount : *grant->exp;
  if (exp.resolver().kind() != contents->file.kind) {
    refusals.write(caller.peer, "other_handle_kind",
                   "its file handle was made by a server with other privileges; start this one "
                   "as that one was, or mount again");
    return Errno{ESTALE};
  }
  FileCache::Ref known = exp.files().find(contents->file);
  auto inode = resolve(exp, contents->file, known);
  const bool is_inside = static_cast<bool>(inode);
  if (!inode) {
    auto kept = caller.has_it_open
                    ? grant->exp->files().find_held(id_for_holding(exp, contents->file))
                    : inode.error();
    if (!kept && caller.leased_ino != 0) {
      kept = leases.find_leased(caller, handle);
    }
    if (!kept || (grant->options.subtree_check && kept->attributes.nlink > 0)) {
      return exp.record_error(inode.error());
    }
    inode = std::move(kept);
  } else if (grant->options.subtree_check && !caller.is_mounting) {
    if (const auto open = check_subtree(*inode, grant->exp->root(), grant->who); !open) {
      return open.error();
    }
  }
  FileCache::Ref cached = known ? std::move(known) : exp.files().enter(contents->file, *inode);
  cached->mark_used(is_inside);
  VerifiedHandle verified{exp,
                          grant->options,
                          std::move(grant->who),
                          std::move(*inode),
                          std::move(grant->exp),
                          std::move(*submount),
                          caller.open,
                          std::move(cached)};
  if (const auto passed = use ? pass_leases(caller, verified, *use) : ErrnoOr<void>(); !passed) {
    return passed.error();
  }
  return verified;
}

ErrnoOr<VerifiedHandle> FileStore::State::verify_directory(const NfsCaller& caller,
                                                           HandleView handle, Intent intent) {
  auto target = verify_as_anyone(caller, handle, intent);
  if (target && !target->inode.is_directory()) {
    return Errno{ENOTDIR};
  }
  if (target && target->inode.same_file(directory.inode)) {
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

ErrnoOr<File> FileStore::State::compose_handle(Export& exp, const Inode& parent,
                                               const std::string& name, const Inode& file,
                                               bool just_created) const {
  ObservedFile seen = exp.resolver().observe(is_dot_or_dot_dot(name) ? "" : name, file);
  seen.just_created = just_created;
  if (const auto identified = exp.resolver().identify(parent, {&seen, 1}); !identified) {
    return identified.error();
  }
  return File{codec.encode(exp.export_id(), *seen.id, exp.submount()), exp.seen(file)};
}

ErrnoOr<File> FileStore::State::compose_root_handle(Export& exp) const {
  const auto root = exp.root().child(".");
  return root ? compose_handle(exp, *root, ".", *root) : root.error();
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
    state_->nss_cache.expire_all();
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

QueueSelection FileStore::select_queue(const NfsCaller& caller, HandleView file) const {
  if (is_pseudo(file)) {
    return {.queue_id = kPseudoFsQueue};
  }
  const auto contents = state_->decode(caller, file);
  return contents ? state_->exports.select_queue(caller, contents->export_id) : QueueSelection();
}

QueueSelection FileStore::select_mount_queue(const NfsCaller& caller, std::string_view path) const {
  return state_->exports.select_queue(caller, path);
}

void FileStore::resolve_query(const NssQuery& query) { state_->nss_cache.resolve_query(query); }

Explanation FileStore::explain(const Address& client, std::string_view path) {
  while (const auto query = select_mount_queue({.peer = client, .any_port = true}, path).query) {
    resolve_query(*query);
  }
  return state_->exports.explain(client, path);
}

}  // namespace rpcrdma::storage
