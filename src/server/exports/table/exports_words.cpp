// The lexical level of exports(5): blanks, quotes, escapes, comments and continuation.

#include <algorithm>

#include "server/exports/table/exports_syntax.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::string_view kBlanks = " \t\v\f";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

bool is_blank(char letter) { return kBlanks.find(letter) != std::string_view::npos; }

std::optional<char> octal_escape(std::string_view text) {
  const auto is_digit = [&](std::size_t at, char top) {
    return text[at] >= '0' && text[at] <= top;
  };
  if (text.size() < 4 || !is_digit(1, '3') || !is_digit(2, '7') || !is_digit(3, '7')) {
    return std::nullopt;
  }
  return static_cast<char>((text[1] - '0') * 64 + (text[2] - '0') * 8 + (text[3] - '0'));
}

/// Takes the word that `rest` begins with.
Word take_word(std::string_view& rest, unsigned line) {
  Word word{.line = line};
  bool quoted = false;
  while (!rest.empty() && (quoted || !is_blank(rest.front()))) {
    std::size_t used = 1;
    if (rest.front() == '"') {
      quoted = !quoted;
    } else if (rest.front() != '\\') {
      word.text += rest.front();
    } else if (const auto byte = octal_escape(rest)) {
      word.text += *byte;
      used = 4;
    } else if (rest.find_first_not_of(kBlanks, 1) == std::string_view::npos) {
      word.problem =
          "a space follows the backslash, so the line is not continued; remove the space";
    } else {
      word.problem =
          "a backslash must end the line or come before three octal digits; write a space as "
          "\\040, or put the path in double quotes";
    }
    rest.remove_prefix(used);
  }
  if (quoted) {
    word.problem = "a double quote is never closed; add the closing one";
  } else if (word.text.find('\0') != std::string::npos) {
    word.problem = "a word holds a zero byte; save the file as plain UTF-8 text";
  }
  return word;
}

/// Returns whether the export goes on in the next line.
bool split_line(std::string_view rest, unsigned line, std::vector<Word>& words) {
  const bool continued = rest.ends_with('\\');
  rest.remove_suffix(continued ? 1 : 0);
  while (true) {
    rest.remove_prefix(std::min(rest.size(), rest.find_first_not_of(kBlanks)));
    if (rest.empty()) {
      return continued;
    }
    if (rest.front() == '#') {
      return false;
    }
    words.push_back(take_word(rest, line));
  }
}

}  // namespace

std::vector<std::vector<Word>> split_words(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
  }
  std::vector<std::vector<Word>> exports;
  std::vector<Word> words;
  for (unsigned line = 1; !text.empty(); ++line) {
    const std::string_view physical = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(physical.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
    const bool continued = split_line(physical, line, words) && !text.empty();
    if (!continued && !words.empty()) {
      exports.push_back(std::exchange(words, {}));
    }
  }
  return exports;
}

}  // namespace rpcrdma::storage
