#include "runtime/config/yaml_dialect.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/config/schema.h"
#include "runtime/config/yaml_parser.h"

namespace cqrt::detail {
namespace {

constexpr std::size_t npos = std::string_view::npos;
constexpr std::string_view unseen_letter{"\0", 1};  // See YamlParser::text_of.

bool is_one_of(char letter, std::string_view letters) { return letters.find(letter) != npos; }

/// Lets libyaml's scanner find each form, since it knows what is only text inside a value. After an
/// edit the scan resumes at the latest key, dash or comma, which keeps the time linear.
class Mender {
 public:
  Mender(std::string& text, Faults& faults) : text_(text), faults_(faults) {}

  /// False once there is nothing more that it can mend.
  bool mend_next() {
    // The lead takes a new scanner to the indentation and the depth of the place where it resumes.
    std::string lead = resume_.index == 0 ? "" : "k:\n" + std::string(resume_.column, ' ');
    for (std::size_t level = 0; level < resume_depth_; ++level) lead += "k: [";
    origin_ = {resume_.index - lead.size(), resume_.line - (lead.empty() ? 0 : 1), 0};
    YamlParser scanner(std::string_view(text_).substr(resume_.index), lead);
    const bool mended = scan(scanner, lead.size());
    // The work is capped, since each edit inside a single value scans that value again.
    work_ += std::max<std::size_t>(scanner.mark.index, 1024);
    return mended && work_ < 64 * schema::max_file_bytes;
  }

 private:
  bool scan(YamlParser& scanner, std::size_t lead_size) {
    depth_ = resume_depth_;
    open_keys_ = 0;
    previous_ = 0;
    for (yaml_token_t token; yaml_parser_scan(&scanner, &token) != 0;) {
      const yaml_token_t seen = token;
      yaml_token_delete(&token);
      if (seen.type == YAML_STREAM_END_TOKEN || depth_ > schema::max_nesting) return false;
      if (seen.start_mark.index < lead_size) continue;
      const std::size_t at = origin_.index + seen.start_mark.index;
      const std::size_t end = origin_.index + seen.end_mark.index;
      if (mend_token(seen.type, at, end)) return true;
      if (end > at) previous_ = seen.type == YAML_SCALAR_TOKEN ? '"' : text_[at];
      const bool entry = seen.type == YAML_KEY_TOKEN || seen.type == YAML_BLOCK_ENTRY_TOKEN;
      if (depth_ > 0 ? seen.type != YAML_FLOW_ENTRY_TOKEN : !entry) continue;
      resume_ = {at, origin_.line + seen.start_mark.line,
                 depth_ > 0 ? resume_.column : seen.start_mark.column};
      resume_depth_ = depth_;
    }
    return mend_error(scanner);
  }

  /// These forms pass the scanner, and would then be refused or misread.
  bool mend_token(yaml_token_type_t type, std::size_t at, std::size_t end) {
    switch (type) {
      case YAML_VERSION_DIRECTIVE_TOKEN:
      case YAML_TAG_DIRECTIVE_TOKEN:
        return drop_directive(at);
      case YAML_DOCUMENT_END_TOKEN:  // What follows "..." needs no "---".
        return edit(at, 3, "---");
      case YAML_TAG_TOKEN: {  // The handle in !a!b need not be declared.
        const std::size_t handle_end = std::string_view(text_).substr(at, end - at).rfind('!');
        return handle_end > 1 && edit(at + handle_end, 1, "_");
      }
      case YAML_ANCHOR_TOKEN:
      case YAML_ALIAS_TOKEN:
        return word_end(at) > end && respell_anchor(at);
      case YAML_FLOW_ENTRY_TOKEN:  // An item may be left out, as in [a,,b].
        return is_one_of(previous_, ",[{") && edit(at, 0, "~");
      case YAML_VALUE_TOKEN:  // So may a key, and a value may start with a colon, as in [::1].
        if (depth_ == 0) return open_keys_-- == 0 && edit(at, 0, "~");
        if (word_end(at) == end) return is_one_of(previous_, ",[{") && edit(at, 0, "~");
        return !is_one_of(previous_, "\"]}") && edit(at, 0, unseen_letter);
      default:
        if (type == YAML_KEY_TOKEN && depth_ == 0) ++open_keys_;
        if (type == YAML_FLOW_SEQUENCE_START_TOKEN || type == YAML_FLOW_MAPPING_START_TOKEN) {
          ++depth_;
        }
        if (type == YAML_FLOW_SEQUENCE_END_TOKEN || type == YAML_FLOW_MAPPING_END_TOKEN) --depth_;
        return false;
    }
  }

  /// These forms stop the scanner.
  bool mend_error(const YamlParser& scanner) {
    const std::size_t start = origin_.index + scanner.context_mark.index;
    const std::size_t at = origin_.index + scanner.problem_mark.index;
    if (scanner.says("directive")) return drop_directive(start);
    if (scanner.says("a tag") && text_[at] == '#') return edit(at, 1, "_");
    if (scanner.says("expected whitespace")) return edit(at, 0, " ");  // As in [!!str].
    if (scanner.says("an anchor") || scanner.says("an alias")) return respell_anchor(start);
    if (scanner.says("unexpected ':'")) return edit(at + 1, 0, " ");  // As in {numa:, count: 1}.
    if (scanner.says("unknown escape")) return text_[at + 1] == '\'' && edit(at, 1, unseen_letter);
    if (!scanner.says("simple key")) return text_[at] == '\t' && mend_tab(scanner, start, at);

    // A value under its key needs no indentation if its end is clear.
    const std::string_view line = std::string_view(text_).substr(start, line_end(start) - start);
    if (is_one_of(line[0], "[{\"'*&!") || line.find(" #") != npos) {
      return is_one_of(previous_, ":-&!") && edit(start, 0, " ");
    }
    // A key needs no colon at the end of a document or of a list's item.
    return (at == text_.size() || is_one_of(text_[at], "-.")) && edit(start, 0, "? ");
  }

  bool mend_tab(const YamlParser& scanner, std::size_t start, std::size_t at) {
    const std::size_t column = scanner.problem_mark.column;
    if (scanner.says("block scalar") && column > resume_.column) {
      // The tab starts the text of the value, so the header must state the indentation.
      if (text_.find_first_not_of(" \n", line_end(start)) != at) return false;
      return column - resume_.column > 9
                 ? edit(at, 0, unseen_letter)
                 : edit(start + 1, 0, std::to_string(column - resume_.column));
    }
    const bool starts_line = text_.find_first_not_of(' ', at - std::min(at, column)) == at;
    std::size_t end = text_.find_first_not_of(" \t", at);
    if (starts_line && text_[end] != '#' && scanner.flow_level == 0) {
      faults_.add({static_cast<unsigned>(origin_.line + scanner.problem_mark.line + 1),
                   static_cast<unsigned>(column + 1)},
                  "a tab is used as indentation: YAML is indented with spaces");
    }
    // A run of comments has no place to resume at, so it is mended all at once.
    for (std::size_t next = end; next != npos && text_[next] == '#';) {
      end = next;
      next = text_.find_first_not_of(" \t\n", line_end(next));
    }
    std::string spaced;
    for (const char letter : text_.substr(at, end - at)) {
      spaced += letter == '\t' ? std::string(starts_line ? 2 : 1, ' ') : std::string{letter};
    }
    return edit(at, end - at, spaced);
  }

  /// A directive ends a document, and means nothing else here. YAML 2 stays refused.
  bool drop_directive(std::size_t at) {
    return text_.compare(at, 7, "%YAML 2") != 0 && edit(at, 1, "--- #");
  }

  /// libyaml takes only letters, digits, - and _ in a name, and `&base.v1` has more.
  bool respell_anchor(std::size_t at) {
    const std::size_t end = word_end(at++);
    std::string name;
    for (const unsigned char letter : text_.substr(at, end - at)) {
      name += fmt::format("_{:02x}", letter);
    }
    return !name.empty() && !is_one_of(text_[end], "[{") && edit(at, end - at, name);
  }

  bool edit(std::size_t at, std::size_t length, std::string_view replacement) {
    text_.replace(at, length, replacement);
    return true;
  }

  // The text ends with a line break, so these always find an end.
  std::size_t line_end(std::size_t at) const { return text_.find('\n', at); }
  std::size_t word_end(std::size_t at) const { return text_.find_first_of(" \t\n,[]{}", at); }

  std::string& text_;
  Faults& faults_;
  yaml_mark_t resume_{};  // Its column is that of the latest key or dash.
  std::size_t resume_depth_ = 0;
  yaml_mark_t origin_{};       // Added to the scanner's marks, it gives places in the text.
  std::size_t depth_ = 0;      // Of brackets.
  std::size_t open_keys_ = 0;  // Those outside brackets whose colon is yet to come.
  char previous_ = 0;          // The previous token's first character, or " for any scalar.
  std::size_t work_ = 0;
};

}  // namespace

void make_strict(std::string& text, Faults& faults) {
  Mender mender(text, faults);
  while (mender.mend_next()) {
  }
}

}  // namespace cqrt::detail
