#include "runtime/connection/look_ahead.h"

#include <array>
#include <cstddef>
#include <span>

#include "runtime/base/prefetch.h"

namespace cqrt::detail {
namespace {

/// Where an operation has what its completion reads, and where a host tends to have its own fields.
[[gnu::always_inline]] inline void prefetch_operation(const Posting& posting) {
  prefetch(std::span(reinterpret_cast<const std::byte*>(&posting), 2 * cache_line));
  prefetch(std::span(reinterpret_cast<const std::byte*>(&posting + 1), 2 * cache_line));
}

/// What an entry names by itself: its message, and the endpoint that most likely has its QP.
[[gnu::always_inline]] inline void prefetch_named(const EndpointTable& table, Batch batch) {
  std::uint32_t last = 0;
  for (const ibv_wc& entry : batch) {
    if (tag_of(entry.wr_id) == Tag::message) {
      __builtin_prefetch(reinterpret_cast<const void*>(entry.wr_id));  // It bears any address.
    }
    if (std::exchange(last, entry.qp_num) == entry.qp_num) continue;
    if (const SharedEndpoint* const endpoint = table.guess(last)) endpoint->prefetch_data_path();
  }
}

}  // namespace

void look_ahead(const EndpointTable& table, Batch batch) {
  prefetch_named(table, batch);

  struct Walk {
    const Posting* next;
    std::uint64_t end;
  };
  std::array<Walk, BatchBuffer::capacity> walks;  // NOLINT(*-member-init): filled as it is used.
  std::size_t count = 0;
  std::uint32_t last = 0;
  for (const ibv_wc& entry : batch) {
    const bool is_send = tag_of(entry.wr_id) == Tag::send;
    if (std::exchange(last, entry.qp_num) == entry.qp_num && !is_send) continue;
    const SharedEndpoint* const endpoint = table.find(last, [](const auto&) { return true; });
    if (endpoint == nullptr) continue;
    if (endpoint != table.guess(last)) endpoint->prefetch_data_path();
    if (!is_send) {
      __builtin_prefetch(endpoint->qp());  // For the reply.
    } else if (const Posting* const oldest = endpoint->oldest_send()) {
      prefetch_operation(*oldest);
      walks[count++] = {oldest, entry.wr_id};
    }
  }

  for (unsigned step = 1; step < longest_chain && count != 0; ++step) {
    const std::size_t before = std::exchange(count, 0);
    for (const Walk walk : std::span(walks).first(before)) {
      if (address_of(*walk.next) == walk.end || walk.next->next == nullptr) continue;
      prefetch_operation(*walk.next->next);
      walks[count++] = {walk.next->next, walk.end};
    }
  }
  // Without this, g++ finds that the function has no effect, and drops the prefetches.
  asm volatile("");
}

}  // namespace cqrt::detail
