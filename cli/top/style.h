#pragma once

#include <array>
#include <cstddef>

namespace cqrt::top {

enum class Style { plain, bold, dim, heading, chosen, working, spinning, warning, alarm };

/// ANSI and ncurses number the colours alike.
enum class Colour { usual = -1, black, red, green, yellow, blue, magenta, cyan, white };

struct Appearance {
  bool bold = false;
  bool dim = false;
  bool reverse = false;
  Colour text = Colour::usual;
  Colour background = Colour::usual;
};

/// In the order of Style.
inline constexpr std::array<Appearance, 9> appearances = {{
    {},
    {.bold = true},
    {.dim = true},
    {.reverse = true},
    {.bold = true, .text = Colour::black, .background = Colour::cyan},
    {.text = Colour::green},
    {.text = Colour::yellow},
    {.bold = true, .text = Colour::yellow},
    {.bold = true, .text = Colour::white, .background = Colour::red},
}};

inline const Appearance& appearance_of(Style style) {
  return appearances.at(static_cast<std::size_t>(style));
}

}  // namespace cqrt::top
