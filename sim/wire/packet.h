#pragma once

// What crosses the wire. A request goes as one packet or several, each with a part of its data.
//
// The target takes a QP's packets strictly in order. If it cannot take one, it says why, and
// refuses those behind it too. The poster then starts a new round from that request, and ignores
// the answers to earlier rounds. So a QP that has to wait holds up no other.

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>

namespace cqrt::sim {

inline constexpr std::uint32_t longest_part = 32 * 1024;

inline std::uint32_t part_size(std::uint32_t length, std::uint32_t offset) {
  return std::min(length - offset, longest_part);
}

struct AtomicOperands {
  std::uint64_t compare_add;
  std::uint64_t swap;
};

inline bool is_atomic(unsigned opcode) { return opcode > IBV_WR_RDMA_READ; }

inline bool is_send(unsigned opcode) {
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

inline bool uses_receive(unsigned opcode) {
  return is_send(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

inline std::uint32_t payload_size(unsigned opcode, std::uint32_t length, std::uint32_t offset) {
  if (is_atomic(opcode)) return sizeof(AtomicOperands);
  return opcode == IBV_WR_RDMA_READ ? 0 : part_size(length, offset);
}

struct RequestPacket {
  std::uint32_t size;  ///< Of the payload that follows.
  std::uint32_t to;
  std::uint32_t from;
  std::uint32_t sequence;  ///< Counts requests, from the QP's first PSN.
  std::uint32_t round;
  std::uint16_t opcode;
  std::uint16_t solicited;
  std::uint32_t offset;
  std::uint32_t length;  ///< Of the whole request.
  std::uint32_t immediate;
  std::uint32_t key;
  std::uint64_t address;
};

enum class Answer : std::uint16_t {
  done,        ///< That request and all before it.
  data,        ///< A part of what a read or an atomic fetches. The last one completes it.
  failed,      ///< The detail is its status.
  no_receive,  ///< The detail is the target's min_rnr_timer. A `resume` follows.
  held,        ///< A `resume` follows.
  resume,
  not_ready,  ///< The target is not connected yet, or expects another packet.
  gone,
};

struct AnswerPacket {
  std::uint32_t size;  ///< Of the payload that follows.
  std::uint32_t to;
  std::uint32_t sequence;
  std::uint32_t round;
  std::uint32_t offset;
  Answer answer;
  std::uint16_t detail;
};

inline AnswerPacket answer_to(const RequestPacket& request, Answer answer,
                              std::uint16_t detail = 0) {
  return {.size = 0,
          .to = request.from,
          .sequence = request.sequence,
          .round = request.round,
          .offset = request.offset,
          .answer = answer,
          .detail = detail};
}

}  // namespace cqrt::sim
