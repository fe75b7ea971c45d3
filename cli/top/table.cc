#include "cli/top/table.h"

#include <algorithm>
#include <utility>

namespace cqrt::top {

Table::Table(std::vector<Column> columns, std::size_t width, Look look)
    : columns_(std::move(columns)), width_(width), look_(look) {
  const std::size_t room = width + 1;  // The last column needs no gap.
  std::size_t used = 0;
  for (Column& column : columns_) {
    if (column.chosen) column.dispensable = 0;
    if (column.width != 0) used += column.width + 1;
  }
  while (used > room) {
    Column& least = *std::ranges::max_element(columns_, {}, &Column::dispensable);
    if (least.dispensable == 0) break;
    if (least.width != 0) used -= least.width + 1;
    least.width = least.dispensable = 0;
  }
  for (Column& column : columns_) {
    if (column.widest == 0) continue;
    const std::size_t others = used - column.width;
    column.width = std::clamp<std::size_t>(room - std::min(room, others), 1, column.widest);
  }
}

Line Table::heading() const {
  Line line = new_line();
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    const Column& column = columns_[index];
    add_cells(line, index, {{column.title, column.chosen ? Style::chosen : Style::heading}});
  }
  return line.add_spaces(line.room(), Style::heading);
}

void Table::add_cells(Line& line, std::size_t first, const std::vector<Cell>& cells) const {
  for (const Cell& cell : cells) {
    const Column& column = columns_[first++];
    if (column.width == 0) continue;
    const std::string text = shortened(cell.text, column.width, look_);
    const std::string padding(column.width - width_of(text), ' ');
    line.add((column.left ? text + padding : padding + text) + ' ', cell.style);
  }
}

}  // namespace cqrt::top
