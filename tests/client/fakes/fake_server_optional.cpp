// The fake server's optional operations: checked opens, locks, extents and xattrs.

#include "fake_server_calls.hpp"

namespace rpcrdma::client {

AsyncResult<Opened> FakeServer::open_checked(const Caller& caller, const FileHandle& file,
                                             Rights rights) {
  const auto granted = co_await access(caller, file, false);
  if (!granted) {
    co_return granted.error();
  }
  co_return Opened{new_open(rights), *granted};
}

namespace {

std::optional<RangeLock> lock_in_the_way(const FakeServer::File& file, LockOwner owner,
                                         RangeLock lock) {
  for (const auto& [other, held] : file.locks) {
    if (other != owner && held.conflict_with(lock)) {
      return held.conflict_with(lock);
    }
  }
  return std::nullopt;
}

}  // namespace

void FakeServer::revoke_locks(std::string_view name) {
  file(name).locks.clear();
  lost_locks_(top().names.find(name)->second, "the lease ran out");
}

AsyncResult<void> FakeServer::lock(const Caller& caller, const FileHandle& file, LockOwner owner,
                                   RangeLock lock) {
  EXPECT_NE(opens.at(caller.open_state) & (lock.kind == LockKind::shared ? kMayRead : kMayWrite),
            0);
  return call<void>("lock", caller, file, [owner, lock](File& found) -> FileResult<void> {
    if (lock_in_the_way(found, owner, lock)) {
      return FileError{EAGAIN};
    }
    found.locks[owner].add(lock);
    return {};
  });
}

Async<void> FakeServer::await_lock_notice(const Caller& caller, const FileHandle& /*file*/,
                                          LockOwner /*owner*/, Duration limit) {
  Condition never(clock_);
  co_await never.wait(caller.interruption, limit);
}

AsyncResult<void> FakeServer::unlock(const Caller& caller, const FileHandle& file, LockOwner owner,
                                     LockRange range) {
  return call<void>("unlock", caller, file,
                    [this, owner, range, state = caller.open_state](File& found) {
                      EXPECT_TRUE(state == 0 || opens.contains(state)) << "it was closed first";
                      EXPECT_EQ(found.data, found.stable) << "data must go before its lock";
                      found.locks[owner].remove(range);
                      if (found.locks[owner].empty()) {
                        found.locks.erase(owner);
                      }
                      return FileResult<void>();
                    });
}

Async<void> FakeServer::release_locks(const Caller& caller, const FileHandle& file,
                                      LockOwner owner) {
  const LockRange everything;
  (void)co_await unlock(caller, file, owner, everything);
}

AsyncResult<std::optional<RangeLock>> FakeServer::test_lock(const Caller& caller,
                                                            const FileHandle& file, LockOwner owner,
                                                            RangeLock lock) {
  return call<std::optional<RangeLock>>("test_lock", caller, file, [owner, lock](File& found) {
    return lock_in_the_way(found, owner, lock);
  });
}

/// Every zero counts as a hole.
AsyncResult<std::uint64_t> FakeServer::seek(const Caller& caller, const FileHandle& file,
                                            std::uint64_t offset, SeekTarget target) {
  return call<std::uint64_t>(
      "seek", caller, file, [offset, target](File& found) -> FileResult<std::uint64_t> {
        const std::size_t at = target == SeekTarget::data
                                   ? found.data.find_first_not_of('\0', offset)
                                   : std::min(found.data.find('\0', offset), found.data.size());
        if (offset >= found.data.size() || at == std::string::npos) {
          return FileError{ENXIO};
        }
        return at;
      });
}

AsyncResult<MaybeAttributes> FakeServer::change_space(const Caller& caller, const FileHandle& file,
                                                      SpaceChange change, std::uint64_t offset,
                                                      std::uint64_t size, Fence fence) {
  const auto work = [this, change, offset, size](File& found) {
    for (std::string* copy : {&found.data, &found.stable}) {
      const std::size_t before = copy->size();
      copy->resize(std::max(before, offset + size));
      if (change == SpaceChange::deallocate) {
        copy->replace(offset, size, size, '\0').resize(before);
      }
    }
    return touch(found);
  };
  return call<MaybeAttributes>("change_space", caller, file, work,
                               claim(file, {offset, offset + size}, std::move(fence)));
}

AsyncResult<Copied> FakeServer::copy(const CopyEnd& source, const CopyEnd& target,
                                     std::uint64_t size, Fence fence) {
  const auto work = [this, source, offset = target.offset, size](File& found) {
    const std::string& whole = files.at(source.file).data;
    const std::string part = whole.substr(std::min(source.offset, whole.size()), size);
    for (std::string* copy : {&found.data, &found.stable}) {
      copy->resize(std::max(copy->size(), offset + part.size()));
      copy->replace(offset, part.size(), part);
    }
    return Copied{part.size(), touch(found)};
  };
  return call<Copied>("copy", target.caller, target.file, work,
                      claim(target.file, {target.offset, target.offset + size}, std::move(fence)));
}

AsyncResult<std::vector<std::string>> FakeServer::list_xattrs(const Caller& caller,
                                                              const FileHandle& file) {
  return call<std::vector<std::string>>("list_xattrs", caller, file, [](File& found) {
    std::vector<std::string> names;
    names.reserve(found.xattrs.size());
    for (const auto& [name, value] : found.xattrs) {
      names.push_back(name);
    }
    return names;
  });
}

AsyncResult<MaybeAttributes> FakeServer::set_xattr(const Caller& caller, const FileHandle& file,
                                                   std::string_view name, std::string_view value,
                                                   XattrMode /*mode*/) {
  return call<MaybeAttributes>(
      "set_xattr", caller, file,
      [this, name = std::string(name), value = std::string(value)](File& found) {
        found.xattrs[name] = value;
        return touch(found);
      });
}

}  // namespace rpcrdma::client
