#include "apps/track/description.h"

#include "apps/common/text/quoting.h"
#include "lib/base/text.h"

namespace xlaunch::track {
namespace {

/// A flag's value is what follows its "=", and the words up to the next flag.
Texts flags_of(const std::vector<std::string>& command) {
  std::map<std::string, std::vector<std::string>> values;
  std::vector<std::string>* open = nullptr;
  for (const std::string& word : command) {
    if (word == "--") break;
    if (word.starts_with("--")) {
      const std::size_t equals = word.find('=');
      open = &values[word.substr(0, equals)];
      if (equals != std::string::npos) open->push_back(word.substr(equals + 1));
    } else if (open != nullptr) {
      open->push_back(word);
    }
  }
  Texts flags;
  for (const auto& [flag, words] : values) flags[flag] = words.empty() ? "true" : join(words, " ");
  return flags;
}

}  // namespace

Texts params_of(const AttemptRecord& attempt) {
  Texts params = attempt.settings;
  params.merge(flags_of(attempt.command));
  if (!attempt.command.empty()) params["command"] = shell_words(attempt.command);
  std::size_t processes = 0;
  for (const auto& host : attempt.hosts) processes += host.devices.size();
  if (processes > 0) params["processes"] = concat(processes);
  return params;
}

Texts tags_of(const std::vector<AttemptRecord>& attempts) {
  const AttemptRecord& last = attempts.back();
  Texts tags = {{"xlaunch.attempts", concat(attempts.size())},
                {"xlaunch.checkpoints", last.checkpoints},
                {"xlaunch.scheduler_job", last.scheduler_job}};
  if (!last.command.empty()) tags["mlflow.source.name"] = last.command.front();
  std::vector<std::string> hosts;
  hosts.reserve(last.hosts.size());
  for (const auto& host : last.hosts)
    hosts.push_back(concat(host.name, " (", join(host.devices, ", "), ')'));
  tags["xlaunch.hosts"] = join(hosts, ", ");
  for (const auto& [name, version] : last.versions) tags["xlaunch.version." + name] = version;
  for (const AttemptRecord& attempt : attempts) {
    if (!attempt.failure.empty()) tags["xlaunch.last_failure"] = attempt.failure;
  }
  std::erase_if(tags, [](const auto& tag) { return tag.second.empty(); });
  return tags;
}

}  // namespace xlaunch::track
