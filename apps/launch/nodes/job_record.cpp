#include "apps/launch/nodes/job_record.h"

#include "apps/launch/nodes/message.h"

namespace xlaunch {

std::string JobRecord::encode() const {
  Message fields("job");
  fields.set("coordinator", coordinator).set("address", address).set("port", port);
  fields.set("job", progress.job).set("next_generation", progress.next_generation);
  fields.set("ended_attempts", progress.ended_attempts).set("restarts", progress.restarts);
  fields.set("nodes", progress.nodes).flag("running", progress.is_running);
  if (progress.exit_code) fields.set("exit_code", *progress.exit_code);
  fields.set("report", progress.report);
  fields.set("previous_job", previous_job).set("previous_exit_code", previous_exit_code);
  return fields.encode();
}

JobRecord JobRecord::decode(std::string_view bytes) {
  const Message fields = Message::decode(bytes);
  JobRecord record{.coordinator = fields.text("coordinator"),
                   .address = fields.text("address"),
                   .port = fields.number("port"),
                   .progress = {.job = fields.text("job"),
                                .next_generation = fields.wide_number("next_generation"),
                                .ended_attempts = fields.number("ended_attempts"),
                                .restarts = fields.number("restarts"),
                                .nodes = fields.number("nodes"),
                                .is_running = fields.has("running"),
                                .report = fields.text("report")},
                   .previous_job = fields.text("previous_job"),
                   .previous_exit_code = fields.number("previous_exit_code")};
  if (fields.has("exit_code")) record.progress.exit_code = fields.number("exit_code");
  return record;
}

}  // namespace xlaunch
