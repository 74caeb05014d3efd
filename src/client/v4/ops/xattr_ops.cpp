#include "client/v4/ops/xattr_ops.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "client/v4/conversions.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// Linux's limit on a value, and on the list of names.
constexpr std::uint32_t kLargestXattr = 65536;

template <typename Operation>
FileResult<MaybeAttributes> after_xattr_change(FileResult<CompoundResult>& answer) {
  if (!answer) {
    return answer.error();
  }
  const auto results = answer->take<Operation>();
  return results ? take_attributes(*answer, results->cinfo) : std::nullopt;
}

}  // namespace

AsyncResult<std::string> V4XattrOps::get_xattr(const Caller& caller, const FileHandle& file,
                                               std::string_view name) {
  Compound compound(wire::Opcode::getxattr);
  compound.putfh(file).add<wire::Getxattr>({std::string(name)}, 12 + kLargestXattr);
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  auto results = answer->take<wire::Getxattr>();
  if (!results) {
    co_return FileError{EIO};
  }
  co_return std::move(results->value);
}

AsyncResult<std::vector<std::string>> V4XattrOps::list_xattrs(const Caller& caller,
                                                              const FileHandle& file) {
  const auto max_size =
      static_cast<std::uint32_t>(std::min<std::size_t>(kLargestXattr, sizes_.page_size()));
  std::vector<std::string> names;
  std::size_t total = 0;
  for (std::uint64_t cookie = 0; total <= kLargestXattr;) {
    Compound compound(wire::Opcode::listxattrs);
    compound.putfh(file).add<wire::Listxattrs>({cookie, max_size}, 8 + max_size);
    FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
    if (!answer) {
      co_return answer.error();
    }
    auto results = answer->take<wire::Listxattrs>();
    if (!results || (results->names.empty() && !results->eof)) {
      co_return FileError{EIO};
    }
    for (auto& name : results->names) {
      if (name.text.empty() || name.text.find('\0') != std::string::npos) {
        co_return FileError{EIO};
      }
      total += name.text.size() + 1;
      names.push_back(std::move(name.text));
    }
    if (results->eof && total <= kLargestXattr) {
      co_return names;
    }
    cookie = results->cookie;
  }
  co_return FileError{E2BIG};
}

AsyncResult<MaybeAttributes> V4XattrOps::set_xattr(const Caller& caller, const FileHandle& file,
                                                   std::string_view name, std::string_view value,
                                                   XattrMode mode) {
  const wire::SetxattrOption how = mode == XattrMode::create    ? wire::SetxattrOption::create
                                   : mode == XattrMode::replace ? wire::SetxattrOption::replace
                                                                : wire::SetxattrOption::either;
  Compound compound(wire::Opcode::setxattr, CacheThis::yes);
  compound.putfh(file).add<wire::Setxattr>({how, std::string(name), std::string(value)});
  add_getattr(compound.then_optional());
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  co_return after_xattr_change<wire::Setxattr>(answer);
}

AsyncResult<MaybeAttributes> V4XattrOps::remove_xattr(const Caller& caller, const FileHandle& file,
                                                      std::string_view name) {
  Compound compound(wire::Opcode::removexattr, CacheThis::yes);
  add_getattr(compound.putfh(file).add<wire::Removexattr>({std::string(name)}).then_optional());
  FileResult<CompoundResult> answer = co_await calls_.call(caller, compound);
  if (!answer && answer.error().retransmitted && answer.error().number == ENODATA) {
    co_return MaybeAttributes();  // The first transmission removed it.
  }
  co_return after_xattr_change<wire::Removexattr>(answer);
}

}  // namespace rpcrdma::client::v4
