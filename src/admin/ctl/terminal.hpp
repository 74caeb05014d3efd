#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rpcrdma::ctl {

enum class TextStyle : std::uint8_t { plain, good, warning, bad, strong, faint };

/// Whether standard output is a terminal that understands escape sequences.
bool is_capable_terminal();

/// The text made printable, and coloured if standard output is such a terminal and NO_COLOR is
/// unset or empty.
std::string colourize(std::string_view text, TextStyle style);

/// For a command whose text goes to a file. Call it before the first colourize().
void disable_colour();

enum class Align : std::uint8_t { left, right };

struct Cell {
  Cell(std::string content, TextStyle text_style = TextStyle::plain, Align side = Align::left)
      : text(std::move(content)), style(text_style), align(side) {}
  Cell(const char* content) : Cell(std::string(content)) {}

  std::string text;
  TextStyle style;
  Align align;
};

using Row = std::vector<Cell>;

/// One line a row, with two spaces before each column. Every cell goes through colourize().
std::string table(const std::vector<Row>& rows);

}  // namespace rpcrdma::ctl
