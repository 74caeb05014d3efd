#include "fake_server.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "fake_server_calls.hpp"

namespace rpcrdma::client {

FakeServer::FakeServer(FakeClock& clock, std::uint64_t seed)
    : clock_(clock), random_(seed), network_(clock) {
  files["1"].attributes = {.mode = S_IFDIR | 0755, .links = 1, .file_id = 1};
}

FileHandle FakeServer::add(File& directory, std::string_view name, const NewFile& file) {
  FileHandle handle = std::to_string(++last_id_);
  files[handle] = {{.mode = file.mode, .links = 1, .device = file.device, .file_id = last_id_},
                   file.link_target};
  files[handle].attributes.accessed = file.accessed.value_or(timespec{});
  directory.names.emplace(name, handle);
  touch(directory);
  return handle;
}

void FakeServer::restart() {
  ++write_verifier_;
  for (auto& [handle, file] : files) {
    file.data = file.stable;
  }
}

Duration FakeServer::delay() {
  return std::chrono::microseconds(random_() % (random_() % 8 == 0 ? 20000 : 500));
}

Attributes FakeServer::attributes_of(File& file) {
  file.attributes.size = file.data.size();
  return file.attributes;
}

/// As with a real clock, the change attribute is too coarse to tell every change from the last.
MaybeAttributes FakeServer::touch(File& file) {
  const std::uint64_t before =
      std::exchange(file.attributes.change_attr, clock_.now().time_since_epoch() / 4ms);
  file.attributes.changed.tv_nsec += file.attributes.change_attr != before ? 1 : 0;
  Attributes after = attributes_of(file);
  after.wcc_before = before;
  return omits_attributes ? MaybeAttributes() : after;
}

void FakeServer::drop_name(File& directory, std::string_view name) {
  const FileHandle handle = directory.names.extract(directory.names.find(name)).mapped();
  if (--files.at(handle).attributes.links == 0) {
    files.erase(handle);
  }
}

Fence FakeServer::claim(const FileHandle& file, ByteRange range, Fence fence) {
  for (const auto& [other_file, other] : claims_) {
    EXPECT_FALSE(other_file == file && other.overlaps(range))
        << "two calls race at " << range.begin;
  }
  const auto mine = claims_.emplace(claims_.end(), file, range);
  most_in_flight = std::max(most_in_flight, claims_.size());
  return {nullptr, [this, mine, fence = std::move(fence)](void*) mutable {
            claims_.erase(mine);
            fence.reset();
          }};
}

template <typename Value>
FakeServer::Work<Value> FakeServer::perhaps_twice(Work<Value> work) {
  return [this, work = std::move(work)](File& file) -> FileResult<Value> {
    FileResult<Value> outcome = work(file);
    if (const auto between = std::exchange(between_two_runs, nullptr)) {
      between();
      outcome = work(file);
      if (!outcome) {
        return FileError{outcome.error().number, true};
      }
    }
    return outcome;
  };
}

AsyncResult<Attributes> FakeServer::get_attributes(const Caller& caller, const FileHandle& file) {
  return call<Attributes>("getattr", caller, file,
                          [this](File& found) { return attributes_of(found); });
}

AsyncResult<MaybeAttributes> FakeServer::set_attributes(const Caller& caller,
                                                        const FileHandle& file,
                                                        const AttributeChanges& changes,
                                                        Fence fence) {
  const auto work = [this, changes](File& found) {
    found.data.resize(changes.size.value_or(found.data.size()));
    found.stable.resize(changes.size.value_or(found.stable.size()));
    found.attributes.modified = changes.modified.value_or(found.attributes.modified);
    found.attributes.mode =
        (found.attributes.mode & S_IFMT) | changes.permissions.value_or(found.attributes.mode);
    return touch(found);
  };
  return call<MaybeAttributes>("setattr", caller, file, work, claim(file, {}, std::move(fence)));
}

AsyncResult<AccessResult> FakeServer::access(const Caller& caller, const FileHandle& file,
                                             bool /*is_directory*/) {
  return call<AccessResult>(
      "access", caller, file, [this, uid = caller.credentials.uid](File& found) {
        auto rights =
            static_cast<Rights>(found.attributes.mode >> (uid == found.attributes.uid ? 6 : 0) & 7);
        for (const AclEntry& entry : found.acls.access) {
          rights = entry.tag == AclTag::user && entry.id == uid ? entry.perm : rights;
        }
        return AccessResult{rights, attributes_of(found)};
      });
}

AsyncResult<std::string> FakeServer::read_link(const Caller& caller, const FileHandle& link) {
  return call<std::string>("readlink", caller, link, [](File& found) { return found.data; });
}

AsyncResult<Space> FakeServer::space(const Caller& caller, const FileHandle& file) {
  return call<Space>("space", caller, file, [](File&) { return Space(); });
}

AsyncResult<LookupResult> FakeServer::lookup(const Caller& caller, const FileHandle& directory,
                                             std::string_view name) {
  return call<LookupResult>("lookup", caller, directory,
                            [this, name = std::string(name)](File& in) -> FileResult<LookupResult> {
                              if (!in.names.contains(name)) {
                                return FileError{ENOENT};
                              }
                              const FileHandle found = in.names[name];
                              const Attributes before = attributes_of(in);
                              if (within_a_lookup) {
                                std::exchange(within_a_lookup, nullptr)();
                              }
                              return LookupResult{found, attributes_of(files.at(found)), before};
                            });
}

AsyncResult<DirectoryPage> FakeServer::list(const Caller& caller, const FileHandle& directory,
                                            std::uint64_t cookie, std::uint64_t /*verifier*/,
                                            ListDetail detail) {
  return call<DirectoryPage>("list", caller, directory, [this, cookie, detail](File& in) {
    DirectoryPage page{.last = cookie + page_entries >= in.names.size(),
                       .directory = attributes_of(in)};
    std::uint64_t position = 0;
    std::vector<std::pair<std::string, FileHandle>> names(in.names.begin(), in.names.end());
    if (lists_backwards) {
      std::ranges::reverse(names);
    }
    for (const auto& [name, handle] : names) {
      if (++position > cookie && page.entries.size() < page_entries) {
        const Attributes file = attributes_of(files.at(handle));
        page.entries.push_back(detail == ListDetail::names
                                   ? DirectoryEntry{name, file.file_id, position}
                                   : DirectoryEntry{name, file.file_id, position, handle, file});
      }
    }
    return page;
  });
}

AsyncResult<AclsRead> FakeServer::get_acls(const Caller& caller, const FileHandle& file) {
  return call<AclsRead>("getacl", caller, file,
                        [this](File& found) { return AclsRead{found.acls, attributes_of(found)}; });
}

AsyncResult<MaybeAttributes> FakeServer::set_acls(const Caller& caller, const FileHandle& file,
                                                  const Attributes& /*attributes*/,
                                                  const Acls& acls) {
  return call<MaybeAttributes>("setacl", caller, file, [this, acls](File& found) {
    found.acls = acls;
    return touch(found);
  });
}

AsyncResult<std::vector<PlainFile>> FakeServer::find_plain(const Caller& caller,
                                                           const FileHandle& directory,
                                                           std::span<const std::string> names) {
  const auto work = [this, names = std::vector(names.begin(), names.end())](File& in) {
    std::vector<PlainFile> plain;
    for (std::size_t index = 0; index < names.size(); ++index) {
      File& file = files.at(in.names.at(names[index]));
      if (file.acls.access.empty() && file.acls.defaults.empty()) {
        plain.push_back({index, attributes_of(file)});
      }
    }
    return plain;
  };
  return call<std::vector<PlainFile>>("find_plain", caller, directory, work);
}

AsyncResult<LookupResult> FakeServer::make(const Caller& caller, const FileHandle& directory,
                                           std::string_view name, const NewFile& file) {
  return call("make", caller, directory,
              perhaps_twice<LookupResult>(
                  [this, name = std::string(name), file](File& in) -> FileResult<LookupResult> {
                    if (in.names.contains(name)) {
                      return FileError{EEXIST};
                    }
                    const MaybeAttributes after = touch(in);
                    const FileHandle handle = add(in, name, file);
                    files.at(handle).attributes.mode &= ~file.umask.value_or(0);
                    return LookupResult{
                        handle, attributes_of(files.at(handle)), after,
                        offered.checked_open && file.open_for != 0 ? new_open(file.open_for) : 0};
                  }));
}

AsyncResult<BothChanged> FakeServer::link(const Caller& caller, const FileHandle& file,
                                          const FileHandle& directory, std::string_view name) {
  return call("link", caller, directory,
              perhaps_twice<BothChanged>(
                  [this, name = std::string(name), file](File& in) -> FileResult<BothChanged> {
                    if (!in.names.emplace(name, file).second) {
                      return FileError{EEXIST};
                    }
                    ++files.at(file).attributes.links;
                    return BothChanged{touch(files.at(file)), touch(in)};
                  }));
}

AsyncResult<MaybeAttributes> FakeServer::remove(const Caller& caller, const FileHandle& directory,
                                                std::string_view name, bool /*is_directory*/) {
  return call("remove", caller, directory,
              perhaps_twice<MaybeAttributes>(
                  [this, name = std::string(name)](File& in) -> FileResult<MaybeAttributes> {
                    if (!in.names.contains(name)) {
                      return FileError{ENOENT};
                    }
                    if (!files.at(in.names[name]).names.empty()) {
                      return FileError{ENOTEMPTY};
                    }
                    drop_name(in, name);
                    return touch(in);
                  }));
}

AsyncResult<BothChanged> FakeServer::rename(const Caller& caller, const FileHandle& from_directory,
                                            std::string_view from_name,
                                            const FileHandle& to_directory,
                                            std::string_view to_name) {
  const auto work = [this, from = std::string(from_name), to = std::string(to_name),
                     to_directory](File& source) -> FileResult<BothChanged> {
    File& target = files.at(to_directory);
    if (!source.names.contains(from)) {
      return FileError{ENOENT};
    }
    if (target.names.contains(to)) {
      drop_name(target, to);
    }
    target.names[to] = source.names.extract(from).mapped();
    return BothChanged{touch(source), touch(target)};
  };
  return call("rename", caller, from_directory, perhaps_twice<BothChanged>(work));
}

AsyncResult<OpenState> FakeServer::open(const Caller& /*caller*/, const FileHandle& /*file*/,
                                        Rights rights) {
  ++calls["open"];
  if (errors.contains("open")) {
    co_return FileError{errors["open"]};
  }
  co_return new_open(rights);
}

OpenState FakeServer::new_open(Rights rights) {
  opens[++last_open_] = rights;
  return last_open_;
}

Async<void> FakeServer::close(const Caller& caller, const FileHandle& /*file*/) {
  EXPECT_EQ(opens.erase(caller.open_state), 1U);
  ++calls["close"];
  co_return;
}

AsyncResult<DataRead> FakeServer::read(const Caller& caller, const FileHandle& file,
                                       std::uint64_t offset, std::size_t size) {
  EXPECT_LE(size, kTransferSize);
  return call<DataRead>("read", caller, file, [this, offset, size](File& found) {
    const std::string part = found.data.substr(std::min(offset, found.data.size()),
                                               short_transfers ? 1 + random_() % size : size);
    return DataRead{Buffer::copy_of(std::as_bytes(std::span(part))),
                    offset + part.size() >= found.data.size(),
                    reads_omit_attributes ? MaybeAttributes() : attributes_of(found)};
  });
}

AsyncResult<DataWritten> FakeServer::write(const Caller& caller, const FileHandle& file,
                                           std::uint64_t offset, const Buffer& data,
                                           Stability stability, Fence fence) {
  EXPECT_LE(data.size(), kTransferSize);
  const auto work =
      [this, offset, stability,
       text = std::string(reinterpret_cast<const char*>(data.data()), data.size())](File& found) {
        const std::size_t size = short_transfers ? 1 + random_() % text.size() : text.size();
        for (std::string* copy :
             {&found.data, stability == Stability::stable ? &found.stable : &found.data}) {
          copy->resize(std::max(copy->size(), offset + size));
          copy->replace(offset, size, text, 0, size);
        }
        found.attributes.modified = {};
        return DataWritten{size, stability, write_verifier_, touch(found)};
      };
  return call<DataWritten>("write", caller, file, work,
                           claim(file, {offset, offset + data.size()}, std::move(fence)));
}

AsyncResult<Committed> FakeServer::commit(const Caller& caller, const FileHandle& file) {
  return call<Committed>("commit", caller, file, [this](File& found) {
    found.stable = found.data;
    return Committed{write_verifier_, attributes_of(found)};
  });
}

}  // namespace rpcrdma::client
