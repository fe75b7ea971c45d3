#include "runtime/delivery/entries_handler.h"

#include <cerrno>
#include <chrono>
#include <thread>

#include "runtime/delivery/consumer.h"
#include "runtime/delivery/copied_entries.h"

namespace cqrt::detail {
namespace {

using Place = Cursor::Place;

// Of a handler's calls in a row that have read nothing.
constexpr unsigned eager_calls = 16;  // The rest come with a pause.
constexpr unsigned calls_before_close = 200;
constexpr std::chrono::milliseconds between_calls(1);

void drop_rest(FullCursor& cursor) {
  for ([[maybe_unused]] const Entry& dropped : Access::make<Entries>(cursor)) {
  }
}

}  // namespace

bool FullCursor::sift(int result) noexcept {
  for (; result == 0; result = --room == 0 ? ENOENT : ibv_next_poll(cq)) {
    const bool plain = (cq->status | sifts_all) == 0;
    if (plain || is_cqrts_own == nullptr || !is_cqrts_own(*this)) return true;
  }
  if (result != ENOENT) consumer->entries()->late_error = result;
  place = Place::at_end;
  return false;
}

[[gnu::always_inline]] inline bool EntriesHandler::call_once(FullCursor& cursor) noexcept {
  try {
    handler_(Access::make<Entries>(cursor));
    return true;
  } catch (...) {
    // Once for each entry. `on_error` may do what a handler that holds entries may not, so it comes
    // later.
    if (std::exchange(cursor.room_at_throw, cursor.room) != cursor.room ||
        cursor.place != Place::at_unseen) {
      consumer_.owner().on_exception("on_entries", /*others_running=*/true);
    }
    return false;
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
  Consumer::Owner& queue = consumer_.owner();
  for (unsigned fruitless = 0; cursor.place == Place::at_unseen && !queue.in_child();) {
    if (consumer_.discarding()) return drop_rest(cursor);
    if (fruitless >= calls_before_close && queue.closing()) {
      queue.on_unread_entries();
      return drop_rest(cursor);
    }
    if (fruitless >= eager_calls) std::this_thread::sleep_for(between_calls);
    const unsigned room = cursor.room;
    const bool returned = call_once(cursor);
    fruitless = cursor.room == room ? fruitless + 1 : 0;
    // One that keeps throwing has failed on this entry, and only `on_error` can help it.
    if (!returned && fruitless >= eager_calls && cursor.place == Place::at_unseen) {
      cursor.place = Place::at_seen;
    }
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
