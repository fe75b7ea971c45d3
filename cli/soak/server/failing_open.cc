#include "cli/soak/server/failing_open.h"

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace cqrt::soak {

void open_in_vain(Server& server, Dice dice) {
  constexpr int cause = EDQUOT;
  const bool too_large = dice.one_in(4);
  const auto never = [&stage = server.stage, ticket = server.ticket()](auto&&...) {
    stage.violation(Count::after_close, "a callback ran for an endpoint that failed to open");
  };
  EndpointOptions options{.sends = too_large ? 1U << 30U : 16U,
                          .destroy_qp = never,
                          .on_message = never,
                          .on_closed = never,
                          .message_size = Server::message_size};
  if (dice.one_in(2)) options.shared_receives = server.receives;
  options.create_qp = [throws = dice.one_in(2)](ibv_qp_init_attr&) -> ibv_qp* {
    if (throws) throw std::system_error(cause, std::generic_category());
    errno = cause;
    return nullptr;
  };
  try {
    (void)server.open(std::move(options));
    server.stage.violation(Count::other_violations, "an endpoint opened without a QP");
  } catch (const std::system_error& error) {
    server.stage.tally.add(Count::opens_failed);
    const bool told = (error.code().value() == cause) != too_large;
    if (told || server.stage.unsound() || server.closing()) return;
    server.stage.violation(Count::other_violations,
                           std::string("open gave the wrong cause: ") + error.what());
  }
}

}  // namespace cqrt::soak
