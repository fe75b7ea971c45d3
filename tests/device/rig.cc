#include "tests/device/rig.h"

#include <fcntl.h>
#include <poll.h>

#include <atomic>
#include <cerrno>
#include <system_error>
#include <thread>

namespace cqrt::testing {
namespace {

constexpr std::chrono::milliseconds patience{60'000};
constexpr std::chrono::milliseconds moment{20};

void require(bool done, const char* what) {
  if (!done) throw std::system_error(errno, std::generic_category(), what);
}

template <typename T>
T* keep(std::vector<T*>& all, T* made, const char* what) {
  require(made != nullptr, what);
  all.push_back(made);
  return made;
}

template <typename T>
int forget(std::vector<T*>& all, T* object, int (*destroy)(T*)) {
  std::erase(all, object);
  const int error = destroy(object);
  if (error != 0 && error != EIO) all.push_back(object);
  return error;
}

/// EIO comes from a device that the test has killed.
void expect_destroyed(int error) { EXPECT_TRUE(error == 0 || error == EIO) << error; }

bool readable_within(int fd, std::chrono::milliseconds limit) {
  pollfd watched{.fd = fd, .events = POLLIN, .revents = 0};
  return poll(&watched, 1, static_cast<int>(limit.count())) == 1;
}

template <typename Target>
int post_receive_by(int (*call)(Target*, ibv_recv_wr*, ibv_recv_wr**), Target* target,
                    std::uint64_t id, std::vector<ibv_sge>& buffers) {
  ibv_recv_wr request{id, nullptr, buffers.data(), static_cast<int>(buffers.size())};
  ibv_recv_wr* refused = nullptr;
  return std::abs(call(target, &request, &refused));  // Soft-RoCE negates some.
}

}  // namespace

void Rig::open(std::shared_ptr<ibv_context> opened) {
  context = std::move(opened);
  pd = alloc_pd(context.get());
  require(pd != nullptr, "alloc_pd");
  channel = create_comp_channel(context.get());
  require(channel != nullptr, "create_comp_channel");
  set_blocking(channel->fd, false);
  set_blocking(context->async_fd, false);
  mr = make_mr(0, memory.size(), full_access);
}

SoftDevice Rig::start(const SoftOptions& options) {
  SoftDevice device(options);
  open({std::make_shared<SoftDevice>(device), device.context()});
  return device;
}

void Rig::TearDown() {
  for (ibv_qp* qp : qps_) expect_destroyed(destroy_qp(qp));
  for (ibv_srq* srq : srqs_) expect_destroyed(destroy_srq(srq));
  for (ibv_cq* cq : cqs_) expect_destroyed(destroy_cq(cq));
  for (ibv_mr* region : mrs_) expect_destroyed(dereg_mr(region));
  if (channel != nullptr) expect_destroyed(destroy_comp_channel(channel));
  if (pd != nullptr) expect_destroyed(dealloc_pd(pd));
}

ibv_cq* Rig::make_cq(int depth) {
  return keep(cqs_, create_cq(context.get(), depth, this, channel, 0), "create_cq");
}

ibv_srq* Rig::make_srq(unsigned depth) {
  ibv_srq_init_attr attributes{nullptr, {.max_wr = depth, .max_sge = 1, .srq_limit = 0}};
  return keep(srqs_, create_srq(pd, &attributes), "create_srq");
}

ibv_mr* Rig::make_mr(std::size_t offset, std::size_t length, unsigned access) {
  return keep(mrs_, reg_mr(pd, &memory[offset], length, access), "reg_mr");
}

ibv_qp* Rig::make_qp(ibv_cq* cq, ibv_srq* srq, unsigned depth) {
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = cq;
  attributes.srq = srq;
  attributes.qp_type = IBV_QPT_RC;
  attributes.cap = {.max_send_wr = depth,
                    .max_recv_wr = depth,
                    .max_send_sge = 3,
                    .max_recv_sge = 3,
                    .max_inline_data = 32};
  return keep(qps_, create_qp(pd, &attributes), "create_qp");
}

End Rig::make_end(ibv_srq* srq) {
  ibv_cq* cq = make_cq(256);
  return {cq, make_qp(cq, srq)};
}

std::pair<End, End> Rig::make_pair() {
  const End first = make_end();
  const End second = make_end();
  connect(first.qp, second.qp);
  return {first, second};
}

int Rig::destroy(ibv_cq* cq) { return forget(cqs_, cq, destroy_cq); }
int Rig::destroy(ibv_qp* qp) { return forget(qps_, qp, destroy_qp); }
int Rig::destroy(ibv_mr* mr) { return forget(mrs_, mr, dereg_mr); }

ibv_sge Rig::local(std::size_t offset, std::uint32_t length, const ibv_mr* region) const {
  return {reinterpret_cast<std::uintptr_t>(memory.data()) + offset, length,
          (region ? region : mr)->lkey};
}

ibv_sge Rig::remote(std::size_t offset, std::uint32_t length, const ibv_mr* region) const {
  return {local(offset, length).addr, length, (region ? region : mr)->rkey};
}

Send Rig::write(std::uint64_t id) const {
  return {IBV_WR_RDMA_WRITE, id, {local(0, 8)}, remote(64, 8)};
}

void Rig::complete_one(const End& end) const {
  require(post(end.qp, {write(0)}) == 0, "ibv_post_send");
  EXPECT_EQ(take(end.cq, 1)[0].status, IBV_WC_SUCCESS);
}

ibv_qp_state Rig::state_of(ibv_qp* qp) const {
  ibv_qp_state state = IBV_QPS_UNKNOWN;
  ibv_qp_cap sizes{};
  require(verbs().query_qp(qp, state, sizes) == 0, "query_qp");
  return state;
}

ibv_cq* Rig::next_event() const {
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  require(becomes_readable(channel->fd), "waiting for a completion event");
  require(get_cq_event(channel, &cq, &cq_context) == 0, "get_cq_event");
  EXPECT_EQ(cq_context, this);
  return cq;
}

ibv_async_event Rig::next_async_event(ibv_event_type type) const {
  for (;;) {
    ibv_async_event event{};
    require(becomes_readable(context->async_fd), ibv_event_type_str(type));
    require(get_async_event(context.get(), &event) == 0, "get_async_event");
    if (event.event_type == type) return event;
    ack_async_event(context.get(), &event);
  }
}

int post(ibv_qp* qp, std::vector<Send> sends, std::uint64_t* refused) {
  std::vector<ibv_send_wr> list(sends.size());
  for (std::size_t index = 0; index < sends.size(); ++index) {
    Send& send = sends[index];
    ibv_send_wr& request = list[index];
    if (index > 0) list[index - 1].next = &request;
    request.wr_id = send.id;
    request.opcode = send.opcode;
    request.sg_list = send.buffers.data();
    request.num_sge = static_cast<int>(send.buffers.size());
    request.send_flags = send.flags;
    request.imm_data = send.immediate;
    if (send.opcode > IBV_WR_RDMA_READ) {
      request.wr.atomic = {send.remote.addr, send.compare_add, send.swap, send.remote.lkey};
    } else {
      request.wr.rdma = {send.remote.addr, send.remote.lkey};
    }
  }
  ibv_send_wr* bad = nullptr;
  const int error = std::abs(ibv_post_send(qp, list.data(), &bad));  // Soft-RoCE negates some.
  if (error != 0 && refused != nullptr) *refused = bad->wr_id;
  return error;
}

int post_receive(ibv_qp* qp, std::uint64_t id, std::vector<ibv_sge> buffers) {
  return post_receive_by(ibv_post_recv, qp, id, buffers);
}

int post_receive(ibv_srq* srq, std::uint64_t id, std::vector<ibv_sge> buffers) {
  return post_receive_by(ibv_post_srq_recv, srq, id, buffers);
}

int move_to(ibv_qp* qp, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  attributes.port_num = 1;
  const int more =
      state == IBV_QPS_INIT ? IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS : 0;
  return modify_qp(qp, &attributes, IBV_QP_STATE | more);
}

Entries take(ibv_cq* cq, std::size_t count) {
  Entries entries(count);
  std::size_t taken = 0;
  await(
      [&] {
        const int polled = ibv_poll_cq(cq, static_cast<int>(count - taken), entries.data() + taken);
        require(polled >= 0, "ibv_poll_cq");
        return (taken += polled) == count;
      },
      "a completion");
  return entries;
}

Ids ids_of(const Entries& entries) {
  Ids ids;
  for (const ibv_wc& entry : entries) ids.push_back(entry.wr_id);
  return ids;
}

Ids flushed_ids_of(const Entries& entries) {
  for (const ibv_wc& entry : entries) EXPECT_EQ(entry.status, IBV_WC_WR_FLUSH_ERR) << entry.wr_id;
  return ids_of(entries);
}

void await(const std::function<bool()>& condition, const char* what) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error(std::string("gave up waiting for ") + what);
    }
    std::this_thread::yield();
  }
}

void set_blocking(int fd, bool blocking) {
  require(fcntl(fd, F_SETFL, blocking ? 0 : O_NONBLOCK) == 0, "fcntl");
}

bool becomes_readable(int fd) { return readable_within(fd, patience); }

bool stays_quiet(int fd) { return !readable_within(fd, moment); }

bool stays_empty(ibv_cq* cq) {
  std::this_thread::sleep_for(moment);
  ibv_wc entry{};
  return ibv_poll_cq(cq, 1, &entry) == 0;
}

bool blocks_until(const std::function<int()>& call, const std::function<void()>& release) {
  std::atomic<bool> returned = false;
  int result = -1;
  std::thread caller([&] {
    result = call();
    returned = true;
  });
  std::this_thread::sleep_for(moment);
  const bool blocked = !returned;
  if (blocked) release();
  caller.join();
  return blocked && result == 0;
}

::testing::AssertionResult fails_with(int code, const std::vector<std::string>& words,
                                      const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    const std::string text = error.what();
    bool matches = error.code().value() == code;
    for (const std::string& word : words) matches = matches && text.find(word) != std::string::npos;
    return ::testing::AssertionResult(matches) << error.code().value() << ": " << text;
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace cqrt::testing
