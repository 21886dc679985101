#include "runtime/checkpoint/together.h"

#include <future>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

// The first character of what a rank tells the others.
constexpr char kResult = '=';
constexpr char kUsageError = '?';
constexpr char kError = '!';

}  // namespace

std::vector<std::string> together(const Communicator& ranks, const std::string& doing,
                                  const RankAction& action) {
  std::string mine;
  try {
    mine = kResult + action();
  } catch (const UsageError& error) {
    mine = concat(kUsageError, error.what());
  } catch (const std::exception& error) {
    mine = concat(kError, doing, " failed on rank ", ranks.rank(), ": ", error.what());
  }
  auto all = ranks.gather_texts("checkpoints", mine);
  for (std::string& text : all) {
    const char kind = text.front();
    text.erase(0, 1);
    if (kind == kUsageError) throw UsageError(text);
    if (kind == kError) throw std::runtime_error(text);
  }
  return all;
}

std::vector<std::string> together_with_heartbeats(const Communicator& ranks,
                                                  const std::string& doing,
                                                  const RankAction& action,
                                                  std::atomic<std::int64_t>& heartbeats) {
  constexpr std::chrono::milliseconds kInterval(100);
  auto result = std::async(std::launch::async, std::cref(action));
  const auto is_working = [&] { return result.wait_for(kInterval) != std::future_status::ready; };
  while (ranks.agree("checkpoints", {is_working() ? 1.0 : 0.0}).max(0) > 0) ++heartbeats;
  ++heartbeats;
  return together(ranks, doing, [&] { return result.get(); });
}

}  // namespace xlaunch::detail
