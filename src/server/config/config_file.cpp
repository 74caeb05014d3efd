#include "server/config/config_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "support/errors.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr std::size_t kMaxConfigSize = std::size_t{64} << 10;
constexpr std::string_view kBlanks = " \t";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";  ///< Pasted from a web page, and invisible.
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

bool is_comment(std::string_view text) { return text.starts_with('#'); }

/// `text` is all that follows the equals sign.
Result<std::string> parse_value(std::string_view text) {
  const std::string_view value = trimmed(text);
  if (!value.starts_with('"') && !value.starts_with('\'')) {
    const std::size_t comment = std::min(text.find(" #"), text.find("\t#"));
    return std::string(trimmed(text.substr(0, comment)));
  }
  const std::size_t close = value.find(value.front(), 1);
  if (close == std::string_view::npos) {
    return invalid_argument("the quote is never closed");
  }
  if (const auto rest = trimmed(value.substr(close + 1)); !rest.empty() && !is_comment(rest)) {
    return invalid_argument(fmt::format("remove '{}' after the closing quote", rest));
  }
  return std::string(value.substr(1, close - 1));
}

ConfigLine parse_line(std::size_t number, std::string_view text) {
  if (text.starts_with('[')) {
    return {.number = number, .mistake = "this file has no sections; remove the line"};
  }
  if (text.starts_with('/') && text.find('(') != std::string_view::npos) {
    return {.number = number, .mistake = "this looks like an export; move it to the exports file"};
  }
  if (text.substr(0, text.find_first_of("#\"'")).find(kNoBreakSpace) != std::string_view::npos) {
    return {.number = number, .mistake = "replace the no-break space with a plain one"};
  }
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    return {.number = number,
            .mistake = fmt::format("write '{}' as KEY = VALUE, or begin it with #", text)};
  }
  auto value = parse_value(text.substr(equals + 1));
  if (!value) {
    return {.number = number, .mistake = value.error().message};
  }
  return {number, std::string(trimmed(text.substr(0, equals))), std::move(*value)};
}

Result<std::string> read_text(const std::filesystem::path& file) {
  const auto cannot_read = [&](int number) {
    return errno_error(number, "cannot read the config file " + file.string());
  };
  const UniqueFd descriptor(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (!descriptor) {
    return cannot_read(errno);
  }
  std::string text(kMaxConfigSize + 1, '\0');
  std::size_t size = 0;
  while (const ssize_t count = ::read(descriptor.get(), text.data() + size, text.size() - size)) {
    if (count < 0) {
      return cannot_read(errno);
    }
    size += static_cast<std::size_t>(count);
  }
  text.resize(size);
  if (text.find('\0') != std::string::npos) {
    return invalid_argument(file.string() + " is not plain text; save it as UTF-8");
  }
  if (size > kMaxConfigSize) {
    return invalid_argument(fmt::format("{} is over {} KiB, which is too large for a config file",
                                        file.string(), kMaxConfigSize >> 10));
  }
  return text;
}

}  // namespace

Result<std::vector<ConfigLine>> read_config(const std::filesystem::path& file) {
  const auto text = read_text(file);
  if (!text) {
    return text.error();
  }
  std::string_view rest = *text;
  if (rest.starts_with(kByteOrderMark)) {
    rest.remove_prefix(kByteOrderMark.size());
  }
  std::vector<ConfigLine> lines;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const std::size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    if (const auto line = trimmed(rest.substr(0, end)); !line.empty() && !is_comment(line)) {
      lines.push_back(parse_line(number, line));
    }
    rest.remove_prefix(end);
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(1, rest.size()));
  }
  return lines;
}

}  // namespace rpcrdma::rpcrdmad
