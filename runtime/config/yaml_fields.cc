#include "runtime/config/yaml_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <bitset>
#include <charconv>

#include "affinity/cpu_list.h"
#include "runtime/config/duration.h"
#include "runtime/config/spelling.h"
#include "runtime/config/validate.h"

namespace cqrt::detail {
namespace {

using Kind = YamlNode::Kind;
using Words = std::span<const std::string_view>;

bool holds(Words words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

/// What `<<` names: one map, or a list of them.
std::vector<const YamlNode*> merged_maps(const YamlNode& value, Faults& faults) {
  std::vector<const YamlNode*> maps;
  if (value.kind != Kind::list && value.kind != Kind::empty) maps.push_back(&value);
  if (value.kind == Kind::list) {
    for (const auto& item : value.children) maps.push_back(item.get());
  }
  std::erase_if(maps, [&](const YamlNode* map) {
    if (map->kind == Kind::map) return false;
    faults.add(map->position, fmt::format("<< is {}: give it the alias of a map, like *defaults",
                                          describe_value(*map)));
    return true;
  });
  return maps;
}

std::string cure_for_unknown(const YamlNode& key, Words known) {
  const std::string name = usual_spelling(key.text);
  if (known.data() == schema::top_keys.data() && holds(schema::entry_keys, name)) {
    return "it belongs in an entry under 'cores'";
  }
  if (known.data() == schema::entry_keys.data() && holds(schema::top_keys, name)) {
    return "it belongs at the top level";
  }
  if ((!name.empty() && name.find_first_not_of("0123456789_") == std::string::npos) ||
      affinity::parse_cpu_list(key.text, affinity::max_cpus - 1).fault.empty()) {
    return "inside { }, a CPU list with commas needs quotes or [ ]";
  }
  if (name.find(':') != std::string::npos) return "put a space after the colon";
  const std::string_view nearest = nearest_word(name, known);
  return nearest.empty() ? "the keys here are " + list_words(known, "and")
                         : fmt::format("did you mean '{}'?", nearest);
}

/// Also "+64", and "64.0" as some JSON writers have it.
std::optional<unsigned> parse_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  if (text.ends_with(".0")) text.remove_suffix(2);
  unsigned value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return {};
  return value;
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): no deeper than the tree, which is bounded.
std::vector<YamlField> fields_of(const YamlNode& map, Faults& faults, std::string_view only) {
  std::vector<YamlField> fields;
  std::vector<const YamlNode*> merged;
  std::map<std::string, Position> seen;
  for (std::size_t index = 0; index + 1 < map.children.size(); index += 2) {
    const YamlField field{map.children[index].get(), map.children[index + 1].get()};
    const std::string name = usual_spelling(field.key->text);
    if (name == "<<") {
      for (const YamlNode* other : merged_maps(*field.value, faults)) merged.push_back(other);
    } else if (const auto [first, fresh] = seen.try_emplace(name, field.key->position); fresh) {
      fields.push_back(field);
    } else if (only.empty() || name == only) {
      faults.add(field.key->position,
                 fmt::format("key {} is repeated, with {}: it is already on line {}; keep one",
                             describe_value(*field.key), describe_value(*field.value),
                             first->second.line));
    }
  }
  for (const YamlNode* other : merged) {
    for (const YamlField& field : fields_of(*other, faults, only)) {
      if (seen.try_emplace(usual_spelling(field.key->text)).second) fields.push_back(field);
    }
  }
  return fields;
}

std::string describe_value(const YamlNode& value) {
  switch (value.kind) {
    case Kind::scalar:
      return excerpt(value.text);
    case Kind::list:
      return value.children.empty() ? "an empty list" : "a list";
    case Kind::map:
      return "a map";
    case Kind::empty:
      break;
  }
  return "nothing";
}

YamlFields::YamlFields(const YamlNode& map, Words known, Faults& faults) : faults_(faults) {
  for (const auto [key, value] : fields_of(map, faults)) {
    const std::string name = usual_spelling(key->text);
    if (const auto found = std::find(known.begin(), known.end(), name); found != known.end()) {
      const bool empty =
          value->kind == Kind::empty || (value->kind == Kind::scalar && trim(value->text).empty());
      if (!empty) values_[*found] = value;
    } else if (!name.starts_with("x_") && name != "$schema") {  // For anchors, and for editors.
      faults.add(key->position, fmt::format("unknown key {}: {}", describe_value(*key),
                                            cure_for_unknown(*key, known)));
    }
  }
}

const YamlNode* YamlFields::find(std::string_view key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? nullptr : found->second;
}

bool YamlFields::is_word(std::string_view key, std::string_view word) const {
  const YamlNode* value = find(key);
  return value != nullptr && usual_spelling(value->text) == word;
}

// A YAML 1.1 tool that rewrites the file turns `off` into `false`.
bool YamlFields::is_off(std::string_view key) const {
  return is_word(key, "off") || is_word(key, "false");
}

std::string YamlFields::text(std::string_view key, std::size_t max_bytes) const {
  const YamlNode* value = find(key);
  if (value == nullptr) return {};
  const std::string_view text = trim(value->text);
  const std::string fault =
      value->kind == Kind::scalar ? fault_in_text(text, max_bytes) : "give one name";
  if (fault.empty()) return std::string(text);
  refuse(key, *value, fault);
  return {};
}

std::optional<unsigned> YamlFields::number(std::string_view key, schema::NumberRange range,
                                           const std::string& cure) const {
  const YamlNode* value = find(key);
  if (value == nullptr) return {};
  if (const auto number = parse_number(value->text); number && range.holds(*number)) return number;
  refuse(key, *value, cure.empty() ? cure_for(range) : cure);
  return {};
}

std::optional<std::chrono::nanoseconds> YamlFields::duration(std::string_view key,
                                                             schema::DurationRange range) const {
  const YamlNode* value = find(key);
  if (value == nullptr) return {};
  const ParsedDuration parsed = parse_duration(value->text);
  if (parsed.fault.empty() && range.holds(parsed.value)) return parsed.value;
  const bool out_of_range = parsed.fault.empty() || value->text.starts_with('-');
  refuse(key, *value, out_of_range ? cure_for(range) : parsed.fault);
  return {};
}

std::vector<unsigned> YamlFields::cpus(std::string_view key,
                                       std::optional<unsigned> last_cpu) const {
  const YamlNode* value = find(key);
  if (value == nullptr) return {};
  std::vector<const YamlNode*> items;
  if (value->kind == Kind::list) {
    for (const auto& item : value->children) items.push_back(item.get());
  } else {
    items.push_back(value);
  }

  // YAML splits [1,00000030] at the comma, and each half would be read as other CPUs.
  for (std::size_t index = 1; index < items.size(); ++index) {
    if (!affinity::is_mask_group(trim(items[index]->text))) continue;
    refuse(key, *items[index],
           "that is part of a mask; write the whole mask in quotes, without [ ]");
    return {};
  }
  if (is_word(key, "false")) {
    refuse(key, *value, "a YAML 1.1 tool may have made that of a bare N; write 'N' in quotes");
    return {};
  }

  std::vector<unsigned> cpus;
  std::bitset<affinity::max_cpus> seen;
  for (const YamlNode* item : items) {
    const affinity::ParsedCpuList parsed = affinity::parse_cpu_list(trim(item->text), last_cpu);
    if (!parsed.fault.empty()) refuse(key, *item, parsed.fault);
    for (const unsigned cpu : parsed.cpus) {
      if (seen[cpu]) {
        refuse(key, *item, fmt::format("CPU {} is used twice; name each CPU once", cpu));
        return {};
      }
      seen[cpu] = true;
      cpus.push_back(cpu);
    }
  }
  return cpus;
}

void YamlFields::refuse(std::string_view key, const YamlNode& value,
                        const std::string& cure) const {
  faults_.add(value.position, fmt::format("{} is {}: {}", key, describe_value(value), cure));
}

std::optional<std::size_t> YamlFields::word_index(std::string_view key, Words words) const {
  const YamlNode* value = find(key);
  if (value == nullptr) return {};
  const auto found = std::find(words.begin(), words.end(), usual_spelling(value->text));
  if (found != words.end()) return static_cast<std::size_t>(found - words.begin());
  refuse(key, *value, "use " + list_words(words, "or"));
  return {};
}

}  // namespace cqrt::detail
