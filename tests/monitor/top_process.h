#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace cqrt::test {

/// `cqrt top` with these arguments, writing to a terminal of its own or to a pipe.
class TopProcess {
 public:
  enum class Output { terminal, pipe };

  /// `settings`, such as "TERM=dumb", override those of an xterm with UTF-8 and NO_COLOR.
  TopProcess(std::vector<std::string> arguments, Output output,
             std::vector<std::string> settings = {});
  TopProcess(const TopProcess&) = delete;
  TopProcess& operator=(const TopProcess&) = delete;
  ~TopProcess();

  /// Waits for the text, and forgets the output up to its end.
  [[nodiscard]] bool shows(std::string_view text);
  /// Waits until it ends or stops, and returns what waitpid says.
  int wait();
  /// Standard output and error, as far as they have not been forgotten.
  [[nodiscard]] const std::string& output() const { return output_; }

  void type(std::string_view keys) const;
  void signal(int number) const;
  void resize(unsigned short columns, unsigned short rows) const;
  /// Closes the terminal, as when an ssh connection drops, but sends no SIGHUP.
  void hang_up();
  /// Whether the terminal echoes and takes whole lines, as a shell leaves it.
  [[nodiscard]] bool terminal_is_usual() const;

 private:
  void read_some();

  int our_end_ = -1;
  int its_end_ = -1;
  pid_t pid_ = 0;  // Zero once it has ended.
  std::string output_;
};

}  // namespace cqrt::test
