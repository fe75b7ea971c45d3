#include "cli/top/line.h"

#include <fmt/format.h>

#include <clocale>
#include <cwchar>
#include <vector>

#include "runtime/base/text.h"

namespace cqrt::top {
namespace {

struct Character {
  std::string_view bytes;
  std::size_t width = 1;
};

/// The user's own locale need not be installed, as happens over ssh, so this brings its own.
std::vector<Character> characters(std::string_view text) {
  static locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t before = uselocale(utf8);
  std::vector<Character> result;
  while (!text.empty()) {
    std::mbstate_t state{};
    wchar_t code = 0;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): it is given a state of its own.
    std::size_t size = std::mbrtowc(&code, text.data(), text.size(), &state);
    if (size == 0 || size > text.size()) size = 1;
    const int width = wcwidth(code);
    result.push_back({text.substr(0, size), width < 0 ? 1 : static_cast<std::size_t>(width)});
    text.remove_prefix(size);
  }
  uselocale(before);
  return result;
}

/// The bytes of as many characters as fit.
template <typename Iterator>
std::size_t bytes_within(Iterator next, Iterator end, std::size_t width) {
  std::size_t bytes = 0;
  for (; next != end && next->width <= width; ++next) {
    width -= next->width;
    bytes += next->bytes.size();
  }
  return bytes;
}

/// A printed report stays among the shell's output, so ncurses has no part in it.
std::string ansi_code(const Appearance& appearance) {
  std::string code;
  const auto add = [&code](int number) {
    code += (code.empty() ? "" : ";") + std::to_string(number);
  };
  if (appearance.bold) add(1);
  if (appearance.dim) add(2);
  if (appearance.reverse) add(7);
  if (appearance.text != Colour::usual) add(30 + static_cast<int>(appearance.text));
  if (appearance.background != Colour::usual) add(40 + static_cast<int>(appearance.background));
  return "\x1b[" + code + 'm';
}

}  // namespace

std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  for (const Character& character : characters(text)) width += character.width;
  return width;
}

std::string harmless(std::string_view text, Look look) {
  std::string result;
  for (const char letter : detail::printable(text)) {
    const unsigned byte = static_cast<unsigned char>(letter);
    result += look.unicode || byte < 0x80 ? std::string(1, letter) : fmt::format("\\x{:02x}", byte);
  }
  return result;
}

std::string shortened(std::string_view text, std::size_t width, Look look) {
  if (width_of(text) <= width) return std::string(text);
  if (width == 0) return {};
  const std::vector<Character> all = characters(text);
  const std::size_t head = bytes_within(all.begin(), all.end(), width / 2);
  const std::size_t tail = bytes_within(all.rbegin(), all.rend(), (width - 1) / 2);
  return fmt::format("{}{}{}", text.substr(0, head), look.unicode ? "…" : "~",
                     text.substr(text.size() - tail));
}

Line& Line::add(std::string_view text, Style style) {
  const std::vector<Character> all = characters(text);
  const std::string_view part = text.substr(0, bytes_within(all.begin(), all.end(), room_));
  room_ = part.size() < text.size() ? 0 : room_ - width_of(part);
  if (!part.empty()) spans_.push_back({std::string(part), look_.colour ? style : Style::plain});
  return *this;
}

std::string Line::text() const {
  std::string text;
  for (const Span& span : spans_) {
    text += span.style == Style::plain
                ? span.text
                : ansi_code(appearance_of(span.style)) + span.text + ansi_code({});
  }
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

}  // namespace cqrt::top
