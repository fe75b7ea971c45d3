#include "runtime/delivery/entries_handler.h"

#include <chrono>
#include <thread>

#include "runtime/delivery/consumer.h"
#include "runtime/delivery/copied_entries.h"

namespace cqrt::detail {
namespace {

using Place = Cursor::Place;

/// After so many calls in a row that have read nothing, a handler is taken to be waiting for
/// something. It then gets a call now and then, and holds up a close no longer.
constexpr unsigned fruitless_calls = 16;
constexpr std::chrono::milliseconds between_fruitless_calls(1);

}  // namespace

bool FullCursor::sift(int result) noexcept {
  // A poll that fails ends the range, and the next one to start meets the fault if it lasts.
  for (; result == 0; result = --room == 0 ? ENOENT : ibv_next_poll(cq)) {
    const bool plain = (cq->status | sifts_all) == 0;
    if (plain || is_cqrts_own == nullptr || !is_cqrts_own(*this)) return true;
  }
  place = Place::at_end;
  return false;
}

[[gnu::always_inline]] inline void EntriesHandler::call_once(FullCursor& cursor) noexcept {
  try {
    handler_(Access::make<Entries>(cursor));
  } catch (...) {
    // `on_error` may do what a handler that holds entries may not, so it comes later.
    consumer_.owner().on_exception("on_entries", /*others_running=*/true);
  }
}

void EntriesHandler::call(FullCursor& cursor) noexcept {
  if (!consumer_.discarding()) [[likely]] {
    call_once(cursor);
  }
  if (cursor.place == Place::at_unseen) [[unlikely]] {
    call_again(cursor);
  }
}

/// A poll cannot give an entry back. Nor can it wait for a later turn, which a fence could pass. So
/// a handler that reads nothing counts as one call, and the watchdog reports it as stuck.
void EntriesHandler::call_again(FullCursor& cursor) noexcept {
  const Consumer::Owner& queue = consumer_.owner();
  for (unsigned fruitless = 0; cursor.place == Place::at_unseen && !queue.in_child();) {
    if (consumer_.discarding() || (fruitless >= fruitless_calls && queue.closing())) {
      for ([[maybe_unused]] const Entry& dropped : Access::make<Entries>(cursor)) {
      }
      return;
    }
    if (fruitless >= fruitless_calls) std::this_thread::sleep_for(between_fruitless_calls);
    const unsigned room = cursor.room;
    call_once(cursor);
    fruitless = cursor.room == room ? fruitless + 1 : 0;
  }
}

void EntriesHandler::call_with_copies(Batch batch) noexcept {
  const BatchBuffer& buffer = BatchBuffer::of(batch.begin());
  CopiedEntries copies(buffer.filled(), buffer.has_timestamps);
  FullCursor cursor;
  cursor.cq = copies.as_cq();
  cursor.room = buffer.size();
  cursor.clock_khz = buffer.has_timestamps ? clock_khz : 0;
  cursor.consumer = &consumer_;
  while (!consumer_.owner().in_child() &&
         Access::make<Entries>(cursor).begin() != std::default_sentinel) {
    call(cursor);
  }
}

}  // namespace cqrt::detail

bool cqrt::Entries::sift(detail::Cursor& cursor, int result) noexcept {
  return static_cast<detail::FullCursor&>(cursor).sift(result);
}
