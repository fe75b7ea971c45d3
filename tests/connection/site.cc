#include "tests/connection/site.h"

#include <stdexcept>

namespace cqrt::test {

Site::Site(RigOptions rig_options, SharedQueuesOptions options)
    : rig(std::move(rig_options)),
      pd(testing::alloc_pd(rig.device.context()), testing::dealloc_pd),
      region(testing::reg_mr(
                 pd.get(), words.data(), sizeof(words),
                 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ),
             testing::dereg_mr) {
  options.on_error = [this](const Error& error) { errors.add(error.code().value()); };
  queues = SharedQueues(*rig.runtime, rig.device, std::move(options));
}

EndpointOptions Site::complete(EndpointOptions options) {
  if (!options.create_qp) {
    options.create_qp = [this](ibv_qp_init_attr& attributes) {
      return testing::create_qp(pd.get(), &attributes);
    };
  }
  if (!options.destroy_qp) options.destroy_qp = testing::destroy_qp;
  options.on_closed = [this, tell = std::move(options.on_closed)] {
    if (tell) tell();
    ++closed;
  };
  return options;
}

Connection Site::connect(EndpointOptions near, EndpointOptions far) {
  Connection connection{open(std::move(near)), open(std::move(far))};
  testing::connect(connection.near.qp(), connection.far.qp());
  return connection;
}

ibv_sge Site::word(std::size_t index) const {
  return {reinterpret_cast<std::uintptr_t>(&words.at(index)), sizeof(words[0]), region->lkey};
}

Call& Site::recorded() { return calls.emplace_back(results.recorder()); }

ibv_send_wr Site::write_request(ibv_sge& buffer, std::size_t to) const {
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_WRITE;
  request.sg_list = &buffer;
  request.num_sge = 1;
  request.wr.rdma = {word(to).addr, region->rkey};
  return request;
}

std::error_code Site::write(const Endpoint& endpoint, std::size_t from, std::size_t to,
                            Endpoint::Deadline deadline) {
  ibv_sge buffer = word(from);
  return endpoint.post(recorded(), write_request(buffer, to), deadline);
}

std::error_code Site::send(const Endpoint& endpoint, std::size_t from,
                           Endpoint::Deadline deadline) {
  ibv_sge buffer = word(from);
  ibv_send_wr request = write_request(buffer, 0);
  request.opcode = IBV_WR_SEND;
  return endpoint.post(recorded(), request, deadline);
}

std::error_code Site::receive(const Endpoint& endpoint, std::size_t into,
                              Endpoint::Deadline deadline) {
  ibv_sge buffer = word(into);
  return endpoint.post(recorded(), ibv_recv_wr{0, nullptr, &buffer, 1}, deadline);
}

Statuses Site::statuses(std::size_t count) const {
  static_cast<void>(results.reaches(count));  // If not, the caller finds too few.
  Statuses all;
  for (const ibv_wc& result : results.all()) all.push_back(result.status);
  return all;
}

bool Site::in_order() const {
  std::size_t index = 0;
  for (const ibv_wc& result : results.all()) {
    const Operation& expected = calls.at(index++);
    if (result.wr_id != reinterpret_cast<std::uintptr_t>(&expected)) return false;
  }
  return index == calls.size();
}

void inside(const Endpoint& endpoint, const std::function<void()>& function) {
  std::atomic<bool> returned = false;
  if (endpoint.queue().post(function) || endpoint.queue().post([&] { returned = true; }) ||
      !eventually([&] { return returned.load(); })) {
    throw std::runtime_error("the queue did not run a posted function");
  }
}

RigOptions like(std::string_view provider) {
  return {.soft = testing::SoftOptions::like(provider)};
}

const std::vector<std::string>& every_provider() {
  static const std::vector<std::string> names = {"",      "bnxt_re", "cxgb4", "efa",
                                                 "erdma", "hfi1",    "irdma", "mana",
                                                 "mlx5",  "qedr",    "rxe",   "siw"};
  return names;
}

}  // namespace cqrt::test
