#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/config/faults.h"
#include "runtime/config/schema.h"
#include "runtime/config/yaml_tree.h"

namespace cqrt::detail {

struct YamlField {
  const YamlNode* key;
  const YamlNode* value;
};

/// A map's fields, then those that its merge keys bring in and it does not override. A repeated
/// key is a fault, unless `only` is given and is another key.
std::vector<YamlField> fields_of(const YamlNode& map, Faults& faults, std::string_view only = {});

/// How a value looks in a message.
std::string describe_value(const YamlNode& value);

/// Reads the values of one map by key. A value that is missing, empty or faulty reads as nothing;
/// a faulty one also adds a fault.
class YamlFields {
 public:
  /// Adds a fault for each key that is not `known`.
  YamlFields(const YamlNode& map, std::span<const std::string_view> known, Faults& faults);

  [[nodiscard]] const YamlNode* find(std::string_view key) const;
  [[nodiscard]] const std::map<std::string_view, const YamlNode*>& all() const { return values_; }

  [[nodiscard]] bool is_word(std::string_view key, std::string_view word) const;
  [[nodiscard]] bool is_off(std::string_view key) const;
  [[nodiscard]] std::string text(std::string_view key, std::size_t max_bytes) const;
  [[nodiscard]] std::optional<unsigned> number(std::string_view key, schema::NumberRange range,
                                               const std::string& cure = {}) const;
  [[nodiscard]] std::optional<std::chrono::nanoseconds> duration(std::string_view key,
                                                                 schema::DurationRange range) const;
  /// "N" stands for `last_cpu`.
  [[nodiscard]] std::vector<unsigned> cpus(std::string_view key,
                                           std::optional<unsigned> last_cpu) const;

  template <typename Enum>
  [[nodiscard]] std::optional<Enum> keyword(std::string_view key,
                                            std::span<const std::string_view> words) const {
    const std::optional<std::size_t> index = word_index(key, words);
    return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
  }

  /// Adds "KEY is VALUE: CURE".
  void refuse(std::string_view key, const YamlNode& value, const std::string& cure) const;

 private:
  [[nodiscard]] std::optional<std::size_t> word_index(
      std::string_view key, std::span<const std::string_view> words) const;

  std::map<std::string_view, const YamlNode*> values_;
  Faults& faults_;
};

}  // namespace cqrt::detail
