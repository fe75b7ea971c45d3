#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>

namespace cqrt {

class QueueRef;

namespace detail {

struct Access;

/// Where a handler is in its Entries.
struct Cursor {
  enum class Place : std::uint8_t { at_unseen, at_seen, at_end };

  ibv_cq_ex* cq = nullptr;  ///< The CQ, or an imitation of one that reads copies.
  unsigned room = 0;        ///< How many entries it may read, the present one included.
  unsigned sifts_all = 0;  ///< Unless this is zero, even an entry that succeeded may be cqrt's own.
  Place place = Place::at_unseen;
  bool in_place = false;
  std::uint64_t clock_khz = 0;  ///< The adapter's. Zero if there are no timestamps.
};

}  // namespace detail

/// One completion, whose fields are decoded only when you ask for them. They mean what those of an
/// ibv_wc do. If it has failed, only `wr_id`, `status`, `qp_num` and `vendor_err` are valid.
///
/// Thread and lifetime: the handler's, until its iterator moves on. So it cannot be copied.
class Entry {
 public:
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() = default;

  [[nodiscard]] std::uint64_t wr_id() const noexcept { return cq_->wr_id; }
  [[nodiscard]] ibv_wc_status status() const noexcept { return cq_->status; }
  [[nodiscard]] ibv_wc_opcode opcode() const noexcept { return ibv_wc_read_opcode(cq_); }
  [[nodiscard]] std::uint32_t vendor_err() const noexcept { return ibv_wc_read_vendor_err(cq_); }
  [[nodiscard]] std::uint32_t byte_len() const noexcept { return ibv_wc_read_byte_len(cq_); }
  /// In network byte order, or the invalidated rkey, as `wc_flags` says.
  [[nodiscard]] std::uint32_t imm_data() const noexcept { return ibv_wc_read_imm_data(cq_); }
  [[nodiscard]] std::uint32_t qp_num() const noexcept { return ibv_wc_read_qp_num(cq_); }
  [[nodiscard]] std::uint32_t src_qp() const noexcept { return ibv_wc_read_src_qp(cq_); }
  [[nodiscard]] unsigned wc_flags() const noexcept { return ibv_wc_read_wc_flags(cq_); }

  /// When it completed, by the adapter's own clock. Empty unless the queue asked for `timestamps`,
  /// the adapter has them, and the request succeeded. It is also empty for a moment during a
  /// `release` that the device did not confirm.
  [[nodiscard]] std::optional<std::chrono::nanoseconds> timestamp() const noexcept;

  /// The CQ, standing at this entry, for a field that your `create_cq` has asked for. Null if the
  /// entry is a copy. Never poll it yourself.
  [[nodiscard]] ibv_cq_ex* cq() const noexcept { return cursor_->in_place ? cq_ : nullptr; }

 private:
  friend class Entries;
  friend struct detail::Access;
  Entry(ibv_cq_ex* cq, const detail::Cursor* cursor) noexcept : cq_(cq), cursor_(cursor) {}

  ibv_cq_ex* cq_;
  const detail::Cursor* cursor_;
};

/// One or more completions, in CQ order, to be read in a single pass. An entry counts as handled
/// once its iterator has been dereferenced or moved on. If the handler returns or throws before the
/// end, another call gets the rest. That call comes at once if the handler has not read the first
/// entry, so leaving early is no way to wait for something. cqrt gives up on an unread entry, and
/// tells `on_error`, when the handler has thrown 16 times in a row, or after about 200 ms if the
/// queue is closing.
///
/// While you hold entries that are in place, the CQ is being polled. So do not destroy or reset one
/// of its QPs in the handler: call QueueRef::release, which does that later. If the handler forks,
/// the child must not move the iterator on.
///
/// Thread and lifetime: the handler's, until it returns.
class Entries {
 public:
  class Iterator {
   public:
    using value_type = Entry;
    using difference_type = std::ptrdiff_t;

    Entry operator*() const noexcept {
      cursor_->place = detail::Cursor::Place::at_seen;
      return {cq_, cursor_};
    }
    Iterator& operator++() noexcept {
      const int result = --cursor_->room == 0 ? ENOENT : ibv_next_poll(cq_);
      if ((static_cast<unsigned>(result) | cq_->status | cursor_->sifts_all) == 0 ||
          sift(*cursor_, result)) [[likely]] {
        cursor_->place = detail::Cursor::Place::at_unseen;
      } else {
        cq_ = nullptr;
      }
      return *this;
    }
    void operator++(int) noexcept { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const noexcept { return cq_ == nullptr; }
    // The static analyzer cannot follow the one that the compiler would derive.
    bool operator!=(std::default_sentinel_t /*end*/) const noexcept { return cq_ != nullptr; }
    // Beside that one, g++ 13 and later no longer derive this.
    friend bool operator==(std::default_sentinel_t /*end*/, const Iterator& at) noexcept {
      return at.cq_ == nullptr;
    }

   private:
    friend class Entries;
    Iterator(ibv_cq_ex* cq, detail::Cursor* cursor) noexcept : cq_(cq), cursor_(cursor) {}

    ibv_cq_ex* cq_;  // Null at the end.
    detail::Cursor* cursor_;
  };

  /// At the first entry that has not been handled.
  [[nodiscard]] Iterator begin() const noexcept {
    using Place = detail::Cursor::Place;
    Iterator first(state_->place == Place::at_end ? nullptr : state_->cq, state_);
    if (state_->place == Place::at_seen) ++first;
    return first;
  }
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): a range's `end` is a member.
  [[nodiscard]] std::default_sentinel_t end() const noexcept { return {}; }

  [[nodiscard]] QueueRef queue() const noexcept;

 private:
  friend struct detail::Access;
  explicit Entries(detail::Cursor& cursor) noexcept : state_(&cursor) {}

  /// For all that is unusual about a poll that gave `result`. Returns whether there is an entry.
  static bool sift(detail::Cursor& cursor, int result) noexcept;

  detail::Cursor* state_;
};

}  // namespace cqrt
