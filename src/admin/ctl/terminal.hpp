#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rpcrdma::ctl {

enum class Tone : std::uint8_t { plain, good, warning, bad, strong, faint };

/// Whether standard output is a terminal that understands escape sequences.
bool is_capable_terminal();

/// The text made printable, and coloured if standard output is such a terminal and NO_COLOR is
/// unset or empty.
std::string paint(std::string_view text, Tone tone);

/// For a command whose text goes to a file. Call it before painting anything.
void forgo_colour();

enum class Align : std::uint8_t { left, right };

struct Cell {
  Cell(std::string words, Tone shade = Tone::plain, Align side = Align::left)
      : text(std::move(words)), tone(shade), align(side) {}
  Cell(const char* words) : Cell(std::string(words)) {}

  std::string text;
  Tone tone;
  Align align;
};

using Row = std::vector<Cell>;

/// One line a row, with two spaces before each column. Every cell is painted.
std::string table(const std::vector<Row>& rows);

}  // namespace rpcrdma::ctl
