#include "admin/ctl/terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "support/printable.hpp"

namespace rpcrdma::ctl {
namespace {

std::string_view environment_value(const char* name) {
  const char* value = ::secure_getenv(name);
  return value != nullptr ? value : "";
}

/// The parameter of ECMA-48's Select Graphic Rendition.
int rendition(TextStyle style) {
  switch (style) {
    case TextStyle::good:
      return 32;
    case TextStyle::warning:
      return 33;
    case TextStyle::bad:
      return 31;
    case TextStyle::strong:
      return 1;
    case TextStyle::faint:
      return 2;
    case TextStyle::plain:
      break;
  }
  return 0;
}

bool& uses_colour() {
  static bool colour = is_capable_terminal() && environment_value("NO_COLOR").empty();
  return colour;
}

/// Counts characters, not the bytes that continue one.
std::size_t shown_width(const Cell& cell) {
  return static_cast<std::size_t>(std::ranges::count_if(printable(cell.text), [](char byte) {
    return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80;
  }));
}

}  // namespace

bool is_capable_terminal() {
  return ::isatty(STDOUT_FILENO) == 1 && environment_value("TERM") != "dumb";
}

std::string colourize(std::string_view text, TextStyle style) {
  if (!uses_colour() || style == TextStyle::plain) {
    return printable(text);
  }
  return fmt::format("\x1b[{}m{}\x1b[0m", rendition(style), printable(text));
}

void disable_colour() { uses_colour() = false; }

std::string table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], shown_width(row[column]));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const Cell& cell = row[column];
      const std::size_t padding = widths[column] - shown_width(cell);
      const bool pads_after = cell.align == Align::left && column + 1 < row.size();
      text.append(2 + (cell.align == Align::right ? padding : 0), ' ');
      text += colourize(cell.text, cell.style);
      text.append(pads_after ? padding : 0, ' ');
    }
    text += '\n';
  }
  return text;
}

}  // namespace rpcrdma::ctl
