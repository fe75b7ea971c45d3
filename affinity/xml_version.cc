#include "affinity/xml_version.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <string_view>

#include "affinity/kernel_files.h"

namespace cqrt::affinity {
namespace {

/// The last major version of the format that every hwloc 2 reads.
constexpr int readable_version = 2;

/// 0 if the file gives none. A pipe cannot be read a second time.
long long major_version_of(const std::string& path) {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return 0;
  std::string head(4096, '\0');
  std::ifstream(path).read(head.data(), static_cast<std::streamsize>(head.size()));
  constexpr std::string_view start = "<topology version=\"";
  const std::size_t at = head.find(start);
  return at == std::string::npos ? 0 : leading_number(head.substr(at + start.size())).value_or(0);
}

std::string as_shell_word(std::string_view text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + '\'';
}

}  // namespace

std::string explain_unreadable_xml(const std::string& path) {
  const long long version = major_version_of(path);
  if (version <= readable_version) {
    return "cannot be read as hwloc XML; make the file with `lstopo machine.xml`";
  }
  return fmt::format(
      "is in version {} of hwloc's XML format, which this hwloc cannot read; convert it with "
      "lstopo 3: "
      "`lstopo --input {} --if xml --disallowed --of v2xml converted.xml`, or with lstopo 2.10 or "
      "later and `--of xml`",
      version, as_shell_word(path));
}

}  // namespace cqrt::affinity
