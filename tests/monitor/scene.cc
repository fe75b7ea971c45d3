#include "tests/monitor/scene.h"

#include <stdexcept>
#include <utility>

namespace cqrt::test {

std::vector<std::string> awkward_names() {
  return {R"(say "hi" \)",
          "two\nlines\r\t",
          "\x1b[2J\x1b]0;x\a\xc2\x9b",
          "%s%n{}{0}",
          "bad\xff\xc0\xaf\xed\xa0\x80\xe6\x97",
          "日本語のキュー🚀",
          "e\xcc\x81",
          std::string("a\0b", 3)};
}

Stats made_up_stats(unsigned cores, unsigned queues) {
  Stats stats;
  for (unsigned index = 0; index < cores; ++index) stats.cores.push_back({.index = index});
  for (unsigned index = 0; index < queues; ++index) {
    stats.queues.push_back(
        {.id = index + 1, .name = "queue-" + std::to_string(index), .completions = index});
  }
  return stats;
}

RigOptions Scene::rig_options(unsigned workers) const {
  return {.workers = workers, .soft = testing::SoftOptions{}, .adjust = [this](Config& config) {
            config.stats_socket = path;
            config.stall_limit = std::chrono::milliseconds(20);
          }};
}

std::unique_ptr<detail::StatsServer> Scene::serve(Stats stats, detail::Duration patience) const {
  return std::make_unique<detail::StatsServer>(
      path, services, [stats = std::move(stats)] { return stats; }, [] {}, patience);
}

StuckQueue::StuckQueue(const Rig& rig, const std::string& name)
    : queue(
          rig.queue({.name = name, .core = 0, .on_completions = [this](Batch) { latch.wait(); }})) {
  rig.inject(queue, 0);
  if (!latch.holds() || !eventually([&] { return !rig.runtime->stats().cores[0].stuck.empty(); })) {
    latch.open();
    throw std::runtime_error("the handler was not found stuck");
  }
}

}  // namespace cqrt::test
