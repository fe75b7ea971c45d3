#include "runtime/config/yaml_tree.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "runtime/config/schema.h"
#include "runtime/config/spelling.h"
#include "runtime/config/yaml_dialect.h"
#include "runtime/config/yaml_parser.h"

namespace cqrt::detail {
namespace {

using Kind = YamlNode::Kind;
using NodePointer = std::shared_ptr<const YamlNode>;

/// Stops the parser.
struct Refusal : std::runtime_error {
  Refusal(Position at, const std::string& text) : std::runtime_error(text), position(at) {}
  Position position;
};

Refusal syntax_fault(std::string_view text, const YamlParser& parser) {
  if (parser.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
  if (parser.says("unexpected end of stream")) {
    return {
        position_of(parser.context_mark),
        fmt::format("this {} is never closed: add the other one", text[parser.context_mark.index])};
  }
  // A key's missing colon is noticed only on a later line.
  const yaml_mark_t& mark = parser.says("simple key") ? parser.context_mark : parser.problem_mark;
  const std::string_view rest = text.substr(mark.index - mark.column);
  std::string line(rest.substr(0, rest.find('\n')));
  std::erase(line, '\0');  // Mending put these in.
  if (line.starts_with("```")) {
    return {position_of(mark), "this is a Markdown fence: delete the ``` lines around the YAML"};
  }
  return {
      position_of(mark),
      fmt::format("this is not valid YAML ({}){}: check the indentation, brackets and quotes up "
                  "to here, and that ': ' follows a key",
                  parser.problem, line.empty() ? "" : " at " + excerpt(trim(line)))};
}

/// Builds the tree from libyaml's events, and counts it against the limits as it grows.
class TreeBuilder {
 public:
  TreeBuilder(std::string_view text, YamlParser& parser) : text_(text), parser_(parser) {}
  ~TreeBuilder() { yaml_event_delete(&event_); }

  NodePointer read_stream() {
    NodePointer root = std::make_shared<const YamlNode>();
    while (next() != YAML_STREAM_END_EVENT) {
      if (event_.type != YAML_DOCUMENT_START_EVENT) continue;
      anchors_.clear();
      next();
      const NodePointer node = read_value(0);
      if (root->kind == Kind::empty) {
        root = node;
      } else if (node->kind != Kind::empty) {
        throw Refusal(node->position,
                      "a second YAML document starts here: remove the '---' above it, or the rest");
      }
    }
    return root;
  }

 private:
  yaml_event_type_t next() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_) == 0) throw syntax_fault(text_, parser_);
    return event_.type;
  }

  // NOLINTNEXTLINE(misc-no-recursion): `count` bounds the depth.
  NodePointer read_value(std::size_t depth) {
    if (event_.type == YAML_ALIAS_EVENT) return read_alias(depth);
    const auto node = std::make_shared<YamlNode>();
    node->position = position_of(event_.start_mark);
    if (event_.type == YAML_SCALAR_EVENT) {
      read_scalar(*node);
      count(node->values, 0);
      if (const yaml_char_t* anchor = event_.data.scalar.anchor) named(anchor) = node;
      return node;
    }
    const bool list = event_.type == YAML_SEQUENCE_START_EVENT;
    const yaml_char_t* anchor =
        list ? event_.data.sequence_start.anchor : event_.data.mapping_start.anchor;
    if (anchor != nullptr) named(anchor) = node;
    count(1, depth + 1);
    node->levels = 1;
    while (next() != (list ? YAML_SEQUENCE_END_EVENT : YAML_MAPPING_END_EVENT)) {
      const NodePointer& child = node->children.emplace_back(read_value(depth + 1));
      node->values += child->values;
      node->levels = std::max(node->levels, child->levels + 1);
    }
    node->kind = list ? Kind::list : Kind::map;
    return node;
  }

  void read_scalar(YamlNode& node) const {
    const std::string text = YamlParser::text_of(event_);
    const bool null =
        text.empty() || text == "~" || text == "null" || text == "Null" || text == "NULL";
    const auto& scalar = event_.data.scalar;
    if (null && scalar.style == YAML_PLAIN_SCALAR_STYLE && scalar.tag == nullptr) return;
    node.kind = Kind::scalar;
    node.text = text;
    // Long text weighs more, or aliases could multiply the work of reading it.
    node.values += text.size() / 64;
  }

  NodePointer read_alias(std::size_t depth) {
    const NodePointer& node = named(event_.data.alias.anchor);
    if (!node) refuse("this alias names no anchor: define one above it with &, or quote the text");
    // A list or a map gets its kind only when it ends.
    if (node->kind == Kind::empty && node->levels > 0) {
      refuse("this alias is inside the value that it names: move it out");
    }
    count(node->values, depth + node->levels);
    return node;
  }

  NodePointer& named(const yaml_char_t* anchor) {
    return anchors_[reinterpret_cast<const char*>(anchor)];
  }

  void count(std::size_t values, std::size_t levels) {
    values_ += values;
    if (values_ > schema::max_values) {
      refuse(fmt::format("there are more than {} values, counting what aliases repeat: use fewer",
                         schema::max_values));
    }
    if (levels > schema::max_nesting) {
      refuse(fmt::format(
          "values are nested deeper than {} levels: flatten them, into no more than {} values",
          schema::max_nesting, schema::max_values));
    }
  }

  [[noreturn]] void refuse(const std::string& text) const {
    throw Refusal(position_of(event_.start_mark), text);
  }

  std::string_view text_;
  YamlParser& parser_;
  yaml_event_t event_{};
  std::map<std::string, NodePointer> anchors_;
  std::size_t values_ = 0;
};

}  // namespace

NodePointer parse_yaml(std::string_view bytes, Faults& faults) {
  if (bytes.size() > schema::max_file_bytes) {
    faults.add({}, "the file is larger than 1 MiB, the most that cqrt reads: is it the right one?");
    return nullptr;
  }
  std::string text = to_plain_lines(bytes);
  if (const std::size_t nul = text.find('\0'); nul != std::string::npos) {
    const auto line = static_cast<std::size_t>(std::count(text.data(), &text[nul], '\n'));
    faults.add(position_of({nul, line, nul - (text.rfind('\n', nul) + 1)}),
               "this is not text (it has a NUL byte): save the file as UTF-8");
    return nullptr;
  }
  // Each form that is mended costs another parse, so the work has a limit.
  for (std::size_t work = 0; true;) {
    YamlParser parser(text);
    try {
      return TreeBuilder(text, parser).read_stream();
    } catch (const Refusal& refusal) {
      work += text.size();
      const bool mended = parser.error != YAML_NO_ERROR && mend_released_form(text, parser, faults);
      if (mended && work < 32 * schema::max_file_bytes) continue;
      const char* const too_many =
          "too many forms are not strict YAML: correct those like this one";
      // After a tab the indentation is a guess, so the error may not be the user's.
      if (faults.empty()) faults.add(refusal.position, mended ? too_many : refusal.what());
      return nullptr;
    }
  }
}

}  // namespace cqrt::detail
