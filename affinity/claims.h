#pragma once

// How the runtimes of one machine tell each other which CPUs they use. It is only advice, so where
// the system does not allow it, there are simply no claims.

#include <sys/types.h>

#include <functional>
#include <vector>

#include "affinity/topology.h"

namespace cqrt::affinity {

/// Those of every runtime, this process's too, by rising CPU.
std::vector<Claim> read_claims();

/// One runtime's claims. They end with it or with its process, and no child of fork() inherits
/// them.
class Claims {
 public:
  using Choose = std::function<std::vector<Claim>(std::vector<Claim> others)>;

  /// Claims what `choose` returns. Runtimes that start at once choose one after another, but none
  /// waits for more than a second. Throws what `choose` throws.
  explicit Claims(const Choose& choose);
  Claims(const Claims&) = delete;
  Claims& operator=(const Claims&) = delete;
  ~Claims();

 private:
  friend std::vector<Claim> read_claims();

  /// A share in the process's fd of the file that holds the claims.
  class Board {
   public:
    Board();
    Board(const Board&) = delete;
    Board& operator=(const Board&) = delete;
    ~Board();

    /// Negative if the file cannot be opened, and in a child of fork().
    [[nodiscard]] int fd() const;

   private:
    pid_t process_;
    int fd_;
  };

  Board board_;
  std::vector<off_t> offsets_;
};

}  // namespace cqrt::affinity
