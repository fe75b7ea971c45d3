#include "runtime/config/yaml_dialect.h"

#include <iconv.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace cqrt::detail {
namespace {

constexpr std::string_view unseen_letter{"\0", 1};  // See YamlParser::text_of.

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string::npos;
}

/// libyaml can read UTF-16 itself, but the text has to be edited before it gets there.
std::string from_utf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8//IGNORE", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return bytes;  // Its NULs get it refused.
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  return text.substr(0, text.size() - room);
}

/// Text pasted from a web page has no-break spaces where YAML needs plain ones.
std::string with_plain_spaces(std::string_view line) {
  const std::size_t quote = line.find_first_of("\"'");
  std::string plain;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const bool separates =
        plain.empty() || plain.find_first_of(" :-", plain.size() - 1) != std::string::npos;
    const bool replace = separates && at < quote && line.substr(at).starts_with("\u00a0");
    plain += replace ? ' ' : line[at];
    if (replace) ++at;
  }
  return plain.find_first_not_of(" \t") == std::string::npos ? "" : plain;
}

/// Mends all that follow as well, since a file with one such tab may have one on every line.
void replace_tabs_by_comments_and_dashes(std::string& text, std::size_t line) {
  for (; line < text.size(); line = text.find('\n', line) + 1) {
    char* const first = &text[text.find_first_not_of(" \t", line)];
    std::replace(*first == '#' ? &text[line] : first, &text[text.find_first_not_of(" \t-", line)],
                 '\t', ' ');
  }
}

/// libyaml ends the name in `&io:base` at the colon, and fails only later, if at all.
bool replace_colons_in_anchors(std::string& text) {
  bool replaced = false;
  for (std::size_t at = 1, name = 0; at + 1 < text.size(); ++at) {
    if (is_one_of(text[at], " \t\n,[]{}")) name = 0;
    if (is_one_of(text[at], "&*") && is_one_of(text[at - 1], " \t\n,[{")) name = at;
    if (name == 0 || !is_one_of(text[at], ":?%@") || is_one_of(text[at + 1], " \t\n")) continue;
    text[at] = '-';
    replaced = true;
  }
  return replaced;
}

/// A directive means nothing here, and neither it nor "..." needs a "---" after it.
bool mend_document_start(std::string& text, std::size_t at) {
  std::size_t line = ('\n' + text).rfind("\n%", at);
  if (line == std::string::npos) line = ('\n' + text).rfind("\n...", at);
  if (line == std::string::npos || text.compare(line, 7, "%YAML 2") == 0) return false;
  text.insert(line, "--- #");
  return true;
}

/// A value whose end is clear needs no indentation under its key, and a last key needs no colon.
bool mend_missing_colon(std::string& text, const YamlParser& failed) {
  const std::size_t at = failed.context_mark.index;
  const std::size_t next = failed.problem_mark.index;
  const bool value = failed.state == YAML_PARSE_BLOCK_MAPPING_VALUE_STATE &&
                     (is_one_of(text[at], "[{\"'*&!") || text.find(" #", at) < text.find('\n', at));
  if (!value && next != text.size() && !is_one_of(text[next], "-.")) return false;
  text.insert(at, value ? " " : "? ");
  return true;
}

bool mend_tab(std::string& text, const YamlParser& failed, Faults& faults) {
  const std::size_t at = failed.problem_mark.index;
  const std::size_t line = at - failed.problem_mark.column;
  if (!failed.says("block scalar")) {
    replace_tabs_by_comments_and_dashes(text, line);
    if (failed.flow_level != 0 || text.find_first_not_of(' ', line) < at) text[at] = ' ';
    if (text[at] == ' ') return true;
  } else if (std::cmp_greater(at - line, failed.indent) &&
             text.find_first_not_of(" \n", text.find('\n', failed.context_mark.index)) == at) {
    text.insert(at, unseen_letter);  // The tab starts the text of the value.
    return true;
  }
  const std::size_t end = text.find_first_not_of(" \t", at);
  if (text[end] != '#') {
    faults.add(position_of(failed.problem_mark),
               "a tab is used as indentation: YAML is indented with spaces");
  }
  text.replace(at, end - at, end - at + std::count(&text[at], &text[end], '\t'), ' ');
  return true;
}

}  // namespace

std::string to_plain_lines(std::string_view bytes) {
  const bool utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  const std::string text = utf16 ? from_utf16(std::string(bytes)) : std::string(bytes);
  std::string_view rest = text;
  while (rest.starts_with("\ufeff")) rest.remove_prefix(3);
  std::string lines;
  while (!rest.empty()) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    lines += with_plain_spaces(line) + '\n';
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
  }
  return lines;
}

bool mend_released_form(std::string& text, const YamlParser& failed, Faults& faults) {
  const std::size_t at = failed.problem_mark.index;
  const auto edit = [&](std::size_t index, std::size_t length, std::string_view replacement) {
    text.replace(index, length, replacement);
    return true;
  };

  if (text[at] == ':' && replace_colons_in_anchors(text)) return true;
  if (failed.says("block node") && text[at] == '.') return mend_document_start(text, at);
  if (failed.says("directive") || failed.says("incompatible") || failed.says("document start")) {
    return mend_document_start(text, at);
  }
  if (failed.says("an anchor") || failed.says("an alias")) {  // As in &base.v1
    return !is_one_of(text[at], " \t\n,[]{}") && edit(at, 1, "_" + std::to_string(text[at]));
  }
  if (failed.says("undefined tag handle")) return edit(text.find('!', at + 1), 1, "_");  // !a!b
  if (failed.says("a tag") && text[at] == '#') return edit(at, 1, "_");
  if (failed.says("expected whitespace")) return edit(at, 0, " ");  // [!!str]
  if (failed.says("unexpected ':'")) return edit(at + 1, 0, " ");   // {numa:, count: 1}
  if (failed.says("unknown escape")) return text[at + 1] == '\'' && edit(at, 1, unseen_letter);
  if (failed.says("node content") || failed.says("expected key")) {  // [::1] and [a,,b]
    return is_one_of(text[at], failed.says("flow node") ? ":," : ":") && edit(at, 0, unseen_letter);
  }
  if (failed.says("simple key")) return mend_missing_colon(text, failed);
  return text[at] == '\t' && mend_tab(text, failed, faults);
}

}  // namespace cqrt::detail
