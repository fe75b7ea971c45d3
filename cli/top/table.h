#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "cli/top/line.h"

namespace cqrt::top {

struct Column {
  std::string title;
  std::size_t width = 0;
  /// On a narrow screen the highest go first. Zero stays.
  unsigned dispensable = 0;
  bool left = false;       ///< Text, not a number.
  std::size_t widest = 0;  ///< One column may have this, and grows up to it into spare room.
  bool chosen = false;     ///< The rows are sorted by it.
};

struct Cell {
  std::string text;  ///< Printable.
  Style style = Style::plain;
};

/// Fits columns to a screen's width.
class Table {
 public:
  Table(std::vector<Column> columns, std::size_t width, Look look);

  /// Zero if the column was dropped.
  [[nodiscard]] std::size_t width_of_column(std::size_t column) const {
    return columns_[column].width;
  }
  [[nodiscard]] Line new_line() const { return {width_, look_}; }
  [[nodiscard]] Line heading() const;
  /// Adds cells from the column `first` on, each with the gap that follows it.
  void add_cells(Line& line, std::size_t first, const std::vector<Cell>& cells) const;

 private:
  std::vector<Column> columns_;
  std::size_t width_;
  Look look_;
};

}  // namespace cqrt::top
