// The cqrt_entries_ calls.

#include "runtime/api/c/handles.h"
#include "runtime/base/access.h"

using cqrt::detail::Access;
using cqrt::detail::Cursor;

ibv_cq_ex* cqrt_entries_next(cqrt_entries* entries) {
  if (entries == nullptr) return nullptr;
  const auto entry = entries->source.begin();
  if (entry == entries->source.end()) return nullptr;
  static_cast<void>(*entry);  // Marks it as seen.
  return Access::state(entries->source)->cq;
}

bool cqrt_entries_in_place(const cqrt_entries* entries) {
  return entries != nullptr && Access::state(entries->source)->in_place;
}

int64_t cqrt_entries_timestamp(const cqrt_entries* entries) {
  if (entries == nullptr) return -1;
  const Cursor* const cursor = Access::state(entries->source);
  if (cursor->place != Cursor::Place::at_seen) return -1;
  const auto time = Access::make<cqrt::Entry>(cursor->cq, cursor).timestamp();
  return time ? time->count() : -1;
}
