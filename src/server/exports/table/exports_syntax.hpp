#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/exports/table/exports.hpp"

// The parts of the exports parser.
namespace rpcrdma::storage {

inline constexpr auto kNowhere = std::string_view::npos;

struct Word {
  std::string text;  ///< Without its quotes, and with octal escapes decoded.
  unsigned line = 0;
  std::string problem;  ///< Why it could not be read, if so.
};

/// One list of words for each export line, with its continuation lines joined to it.
std::vector<std::vector<Word>> split_words(std::string_view text);

struct OptionList {
  ExportOptions options;
  std::optional<std::string> fsid;
  std::optional<std::string> mountpoint;  ///< Empty means the export itself.

  /// Applies comma-separated words on top of what is here. Returns a message for each bad one.
  std::vector<std::string> apply(std::string_view words);
};

/// A rule with no options or origin yet. A host name is not resolved.
Result<ClientRule> parse_client(const std::string& text);

}  // namespace rpcrdma::storage
