#include "apps/launch/nodes/rank_codec.h"

#include "apps/launch/nodes/message.h"

namespace xlaunch {
namespace {

constexpr std::size_t kLongestException = 8192;
constexpr std::size_t kLongestStack = 8192;
constexpr int kLargestExitCode = 255;

std::string encode(const RankOutcome& rank) {
  Message fields("rank");
  const RankStatus& status = rank.status;
  fields.set("rank", rank.rank).set("host", rank.host).set("pid", rank.pid);
  fields.set("code", rank.exit_code).set("signal", rank.signal).set("end", rank.end_unix_time_ns);
  fields.set("exception", rank.exception.substr(0, kLongestException));
  fields.set("lines", pack(rank.last_lines)).set("state", static_cast<int>(rank.state));
  fields.set("oom_kills", static_cast<std::int64_t>(rank.oom_kills.count));
  fields.set("step", status.step).set("entered", status.collectives_entered);
  fields.set("waiting_in", status.waiting_in);
  fields.flag("ended", rank.has_ended).flag("stopped", rank.was_stopped);
  fields.flag("killed", rank.was_killed).flag("under_limit", rank.oom_kills.is_under_limit);
  fields.flag("attached", status.attached).flag("device_wait", status.is_device_wait);
  fields.flag("compiling", status.is_compiling).flag("xla", rank.is_on_xla);
  fields.set("stack", rank.stack.substr(0, kLongestStack)).flag("late", rank.was_late);
  if (status.failure) {
    fields.set("failure", status.failure->unix_time_ns);
    fields.flag("by_peer", status.failure->caused_by_peer);
  }
  return fields.encode();
}

RankOutcome decode(const Message& fields, std::int64_t clock_offset_ns) {
  RankOutcome rank{.rank = fields.number("rank"),
                   .pid = fields.number("pid"),
                   .has_ended = fields.has("ended"),
                   .exit_code = fields.number("code", 0, kLargestExitCode),
                   .signal = fields.number("signal"),
                   .was_stopped = fields.has("stopped"),
                   .was_killed = fields.has("killed"),
                   .end_unix_time_ns = fields.wide_number("end") + clock_offset_ns,
                   .status = {.attached = fields.has("attached"),
                              .step = fields.wide_number("step"),
                              .collectives_entered = fields.wide_number("entered"),
                              .waiting_in = fields.text("waiting_in"),
                              .is_device_wait = fields.has("device_wait"),
                              .is_compiling = fields.has("compiling")},
                   .exception = fields.text("exception"),
                   .last_lines = unpack(fields.text("lines")),
                   .state = static_cast<ProcessState>(
                       fields.number("state", 0, static_cast<int>(ProcessState::kStopped))),
                   .host = fields.text("host"),
                   .is_on_xla = fields.has("xla"),
                   .stack = fields.text("stack"),
                   .was_late = fields.has("late")};
  rank.oom_kills.count = fields.number("oom_kills");
  rank.oom_kills.is_under_limit = fields.has("under_limit");
  if (fields.has("failure")) {
    rank.status.failure = {.message = rank.exception,
                           .unix_time_ns = fields.wide_number("failure") + clock_offset_ns,
                           .caused_by_peer = fields.has("by_peer")};
  }
  return rank;
}

}  // namespace

std::string encode_ranks(const std::vector<RankOutcome>& ranks) {
  std::string bytes;
  for (const RankOutcome& rank : ranks) bytes += pack({encode(rank)});
  return bytes;
}

std::vector<RankOutcome> decode_ranks(std::string_view bytes, std::int64_t clock_offset_ns) {
  std::vector<RankOutcome> ranks;
  for (const std::string& item : unpack(bytes)) {
    ranks.push_back(decode(Message::decode(item), clock_offset_ns));
  }
  return ranks;
}

}  // namespace xlaunch
