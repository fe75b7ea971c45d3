// Release 0.1.0 opens each of these forms, and libyaml alone would refuse or misread it.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "runtime/config/yaml_tree.h"
#include "tests/affinity/expect_text.h"

namespace cqrt::detail {
namespace {

using namespace std::string_literals;
using Cases = std::vector<std::pair<std::string, std::string>>;
using test::mentions;

// NOLINTNEXTLINE(misc-no-recursion): no deeper than the tree.
std::string outline(const YamlNode& node) {
  if (node.kind == YamlNode::Kind::empty) return "~";
  if (node.kind == YamlNode::Kind::scalar) return '<' + node.text + '>';
  std::string inside;
  for (const auto& child : node.children) inside += outline(*child);
  return node.kind == YamlNode::Kind::list ? '[' + inside + ']' : '{' + inside + '}';
}

/// The outline of the text's tree, or else its faults.
std::string meaning_of(const std::string& yaml) {
  Faults faults("f");
  const auto root = parse_yaml(yaml, faults);
  return faults.empty() ? outline(*root) : test::refusal_of([&] { faults.throw_if_any(); });
}

void expect_meanings(const Cases& cases) {
  for (const auto& [yaml, meaning] : cases) EXPECT_EQ(meaning_of(yaml), meaning) << yaml;
}

TEST(YamlDialectTest, ATabMayStandWhereverItDoesNotIndent) {
  expect_meanings({
      {"\t# c\na: 1\n\t\n \t# d\n\t\t# e\nb: 2\n\t", "{<a><1><b><2>}"},
      {"-\ta\n- \t{b: 1}\n-\t# c\n  d", "[<a>{<b><1>}<d>]"},
      {"a: [\n\tb,\n\tc\n\t]", "{<a>[<b><c>]}"},
      {"a: |\n    b\n\t# c\nd: 1", "{<a><b\n><d><1>}"},
  });
}

TEST(YamlDialectTest, AnyByteButNulMayBeInACommentOrAValue) {
  for (const std::string odd :
       {"\xe9", "\x1a", "\x1b", "\f", "\x7f", "\xc2\x80", "\xc2\x85", "\u2028", "\u2029", "\ufeff",
        "\xef\xbf\xbf", "\xed\xa0\x80", "\U0010ff41"}) {
    EXPECT_EQ(meaning_of("a: 1 # " + odd + "b: 2"), "{<a><1>}");
    EXPECT_EQ(meaning_of("a: x" + odd + "y"), "{<a><x" + odd + "y>}");
    EXPECT_EQ(meaning_of("a: \"x" + odd + "y\""), "{<a><x" + odd + "y>}");
  }
  EXPECT_TRUE(mentions(meaning_of("a: 1\nb: \0"s), {"f:2:4: this is not text", "UTF-8"}));
}

TEST(YamlDialectTest, AFormInsideAValueIsOnlyText) {
  expect_meanings({
      {"a: |\n  \tb\n  \t# c\n  -\td\n  &e.f {g:}\n", "{<a><\tb\n\t# c\n-\td\n&e.f {g:}\n>}"},
      {"a: >\n  b\n  \tc\n", "{<a><b\n\tc\n>}"},
      {"a: |\n            \tb", "{<a><\tb\n>}"},
      {"a: \"b\n%c\n-\td [::1]\"", "{<a><b %c -\td [::1]>}"},
      {R"(a: ['b\', c\'d, "\\'"])", R"({<a>[<b\><c\'d><\'>]})"},
      {"a: 'b \u00a0c'", "{<a><b \u00a0c>}"},
      {"a: b\u00a0c:,d", "{<a><b\u00a0c:,d>}"},
      {R"(a: "\0\u00e9\uf741")", "{<a><\0\u00e9\uf741>}"s},
  });
}

TEST(YamlDialectTest, Utf16MayHaveTheSameForms) {
  const std::u16string text = u"\ufeff\t# \x1a\u2028\r\na:\u00a0\U0001f600\r\n\t\r\nb: {c:}\r\n";
  std::string little;
  std::string big;
  for (const char16_t unit : text) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8U)};
    big += {static_cast<char>(unit >> 8U), static_cast<char>(unit)};
  }

  // A shell that appends a line break leaves an odd byte.
  for (const std::string& yaml : {little, big, little + '\n'}) {
    EXPECT_EQ(meaning_of(yaml), "{<a><\U0001f600><b>{<c>~}}");
  }
}

TEST(YamlDialectTest, DirectivesAndDocumentMarksAreOptional) {
  for (const std::string head : {"%YAML 1.0\n---\n", "%YAML 1.3\n---\n", "%YAML 1.2\n",
                                 "%OTHER x\n---\n", "...\n", "---\n...\n", "\ufeff\ufeff"}) {
    EXPECT_EQ(meaning_of(head + "a: 1\n...\n...\n"), "{<a><1>}") << head;
  }
  EXPECT_TRUE(mentions(meaning_of("%YAML 2.0\n---\na: 1"), {"f:1:1: this is not valid YAML"}));
  EXPECT_TRUE(mentions(meaning_of("a: 1\n%b: 2\nc: 3"), {"f:3:1: a second YAML document"}));
}

TEST(YamlDialectTest, AnAnchorMayHavePunctuationAndTheLatestCounts) {
  expect_meanings({
      {"[&a.b 1, &a_b 2, &a/b 3, &\u00e9 4, *a.b, *a_b, *a/b, *\u00e9]",
       "[<1><2><3><4><1><2><3><4>]"},
      {"a: &io:base\n  b: &io:n 1\nc: *io:base\nd: *io:n", "{<a>{<b><1>}<c>{<b><1>}<d><1>}"},
      {"[&a 1, &a 2, *a]", "[<1><2><2>]"},
      {"[&a [&a 1], *a]", "[[<1>]<1>]"},
  });
  EXPECT_TRUE(mentions(meaning_of("a: *b"), {"f:1:4: this alias names no anchor", "define"}));
}

TEST(YamlDialectTest, ATagOnlyKeepsAValueFromBeingNull) {
  expect_meanings({
      {"[~, null, Null, NULL, nULL, 'null', !!str null]", "[~~~~<nULL><null><null>]"},
      {"[!a!b 1, !a#b 2, !a[3], !!str]", "[<1><2>[<3>]<>]"},
      {"%TAG !a! tag:b\n---\n!a!c d", "<d>"},
  });
}

TEST(YamlDialectTest, PunctuationMayBeLoose) {
  expect_meanings({
      {"{a:, b:}", "{<a>~<b>~}"},
      {R"([a:b, ::1, {c:1}, {"d" :1}])", "[<a:b><::1>{<c:1>~}{<d><1>}]"},
      {"[a,,b, {: c}]", "[<a>~<b>{~<c>}]"},
      {"a: 1\n: 2", "{<a><1>~<2>}"},
      {R"("it\'s")", "<it's>"},
      {"a:\n[1,\n2]\nb:\n'c'\nd:\ne # f\n", "{<a>[<1><2>]<b><c><d><e>}"},
      {"- a: 1\n  b\n- c", "[{<a><1><b>~}<c>]"},
      {"a: 1\n\x1a", "{<a><1><\x1a>~}"},
  });
  EXPECT_TRUE(mentions(meaning_of("a:\nb c\nd: 1"), {"f:2:1: this is not valid YAML", "'b c'"}));
}

TEST(YamlDialectTest, ALargeFileMayHaveAFormOnEveryLine) {
  EXPECT_EQ(meaning_of(test::repeat("-\ta\n", 20'000)), '[' + test::repeat("<a>", 20'000) + ']');
  EXPECT_EQ(meaning_of('[' + test::repeat("{a:},\n", 1'000) + ']'),
            '[' + test::repeat("{<a>~}", 1'000) + ']');
  EXPECT_EQ(meaning_of(test::repeat(" \t# c\n", 100'000) + 'a'), "<a>");
}

TEST(YamlDialectTest, TheLimitOnMendingIsNamedAsTheCause) {
  EXPECT_TRUE(
      mentions(meaning_of('[' + test::repeat("{a:},\n", 100'000) + ']'), {"too many forms"}));
}

TEST(YamlDialectTest, AFaultQuotesNothingThatMendingHid) {
  EXPECT_TRUE(mentions(meaning_of("a: [::1] b"), {"not valid YAML", "'a: [::1] b'"}));
}

TEST(YamlDialectTest, AFaultAfterAFormKeepsItsLine) {
  EXPECT_TRUE(mentions(meaning_of("%YAML 1.0\na:\n-\t{b:, c:}\n\t# d\ne:\n\tf: 1"),
                       {"f:6:1: a tab is used as indentation"}));
}

}  // namespace
}  // namespace cqrt::detail
