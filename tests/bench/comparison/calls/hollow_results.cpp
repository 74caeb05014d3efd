// The answers of the do-nothing server: every call succeeds, and no file is touched. They have the
// attributes that a real server would send.

#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "nfs/v4/operations.hpp"
#include "nfs_client.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma::comparison {
namespace {

namespace v3 = nfs::v3;
namespace v4 = nfs::v4;

constexpr std::array<std::byte, 32> kHandle{};

Buffer contents(std::size_t size) {
  thread_local const Buffer all = registered(Buffer::copy_of(std::vector(kMebibyte, std::byte{1})));
  return all.slice(0, size);
}

template <typename Wire>
typename Wire::Arguments arguments_of(XdrReader& reader) {
  auto arguments = nfs::decode<typename Wire::Arguments>(reader);
  if (!arguments) {
    die("the do-nothing server got a call that is cut short");
  }
  return std::move(*arguments);
}

Message hollow_v3(std::uint32_t procedure, XdrReader& reader) {
  const v3::Fattr any;
  const v3::FileHandle handle(kHandle);
  switch (procedure) {
    case v3::Getattr::kNumber:
      return nfs::encode(v3::GetattrResults());
    case v3::Lookup::kNumber:
      return nfs::encode(
          v3::LookupResults{.file = handle, .attributes = any, .dir_attributes = any});
    case v3::Read::kNumber: {
      const std::uint32_t count = arguments_of<v3::Read>(reader).count;
      return nfs::encode(
          v3::ReadResults{.attributes = any, .count = count, .data = contents(count)});
    }
    case v3::Write::kNumber: {
      const auto wanted = arguments_of<v3::Write>(reader);
      return nfs::encode(v3::WriteResults{
          .file_wcc = {.after = any}, .count = wanted.count, .committed = wanted.stable});
    }
    case v3::Create::kNumber:
      return nfs::encode(
          v3::CreateResults{.file = handle, .attributes = any, .dir_wcc = {.after = any}});
    case v3::Remove::kNumber:
      return nfs::encode(v3::WccResults{.wcc = {.after = any}});
    case v3::Commit::kNumber:
      return nfs::encode(v3::CommitResults{.file_wcc = {.after = any}});
    default:
      die("the do-nothing server got a call that it does not know");
  }
}

template <typename Wire>
typename Wire::Results hollow(const typename Wire::Arguments& arguments) {
  if constexpr (std::is_same_v<Wire, v4::Sequence>) {
    return {.slot = arguments.slot};
  } else if constexpr (std::is_same_v<Wire, v4::CreateSession>) {
    return {.fore_chan_attrs = arguments.fore_chan_attrs};
  } else if constexpr (std::is_same_v<Wire, v4::Getfh>) {
    return {.file = v4::FileHandle(kHandle)};
  } else if constexpr (std::is_same_v<Wire, v4::Read>) {
    return {.data = contents(arguments.count)};
  } else if constexpr (std::is_same_v<Wire, v4::Write>) {
    return {.count = static_cast<std::uint32_t>(arguments.data.size()),
            .committed = arguments.stable};
  } else {
    return {};
  }
}

template <typename... Wires>
bool answer_one_of(v4::Opcode opcode, XdrReader& reader, XdrWriter& writer) {
  return ((opcode == Wires::kNumber &&
           (nfs::Encoder{writer}(opcode, hollow<Wires>(arguments_of<Wires>(reader))), true)) ||
          ...);
}

Message hollow_v4(XdrReader& reader) {
  const std::uint32_t count = nfs::decode<v4::CompoundCall>(reader).value().count;
  XdrWriter writer;
  nfs::Encoder{writer}(v4::CompoundReply{.count = count});
  for (std::uint32_t done = 0; done < count; ++done) {
    if (!answer_one_of<v4::Sequence, v4::Putfh, v4::Read, v4::Write, v4::Open, v4::Getfh, v4::Close,
                       v4::Remove, v4::Commit, v4::Putrootfh, v4::Lookup, v4::ExchangeId,
                       v4::CreateSession, v4::ReclaimComplete, v4::DestroySession,
                       v4::DestroyClientid>(v4::Opcode{reader.get_u32()}, reader, writer)) {
      die("the do-nothing server got an operation that it does not know");
    }
  }
  return writer.finish();
}

}  // namespace

Message hollow_results(std::uint32_t program, std::uint32_t version, std::uint32_t procedure,
                       XdrReader arguments) {
  if (procedure == 0) {
    return {};
  }
  if (program == nfs::mount3::kProgram) {
    return nfs::encode(nfs::mount3::MountResults{.fhandle = v3::FileHandle(kHandle),
                                                 .auth_flavors = {nfs::mount3::kAuthSys}});
  }
  return version == v4::kVersion ? hollow_v4(arguments) : hollow_v3(procedure, arguments);
}

}  // namespace rpcrdma::comparison
