#include "runtime/checkpoint/weights_fit.h"

#include <algorithm>

#include "lib/base/text.h"
#include "runtime/checkpoint/tensor_types.h"
#include "runtime/torch_compat/tensor_internals.h"

namespace xlaunch::detail {
namespace {

std::string with_prefixes(const std::string& name, const LoadOptions& options) {
  const bool is_stripped = name.starts_with(options.strip_prefix);
  return options.add_prefix + name.substr(is_stripped ? options.strip_prefix.size() : 0);
}

struct Pairing {
  WeightsFit fit;
  std::string conflict;  // the first, which no `allow_` option excuses
};

Pairing pair_names(const WeightsReader& file, const NamedTensors& tensors,
                   const std::set<std::string>& non_persistent, const LoadOptions& options) {
  Pairing pairing;
  const auto note_conflict = [&](const auto&... parts) {
    if (pairing.conflict.empty()) pairing.conflict = concat(parts...);
  };
  std::map<std::string, std::string> stored_as;
  for (const auto& [name, info] : file.tensors()) {
    const auto [other, is_new] = stored_as.emplace(with_prefixes(name, options), name);
    if (is_new) continue;
    note_conflict(quote(other->second), " and ", quote(name), " of ", file.path().string(),
                  " would both be ", quote(other->first), "; change strip_prefix");
  }
  for (const auto& [alias, name] : file.aliases())
    stored_as.emplace(with_prefixes(alias, options), name);

  std::set<std::string> used;
  std::set<std::pair<const void*, std::string>> paired;
  std::set<const void*> found;  // a tied weight may be stored under any one of its names
  for (const auto& [name, tensor] : tensors) {
    const auto stored = stored_as.find(name);
    if (stored == stored_as.end()) continue;
    used.insert(stored->second);
    found.insert(id_of(tensor));
    if (paired.emplace(id_of(tensor), stored->second).second)
      pairing.fit.targets.emplace_back(stored->second, tensor);
    const store::TensorInfo& info = file.tensors().at(stored->second);
    if (info.shape == tensor.sizes()) continue;
    note_conflict(quote(name), " is ", describe(info), " in ", file.path().string(), ", but ",
                  describe(info_of(name, tensor)), " in the model");
  }
  for (const auto& [name, tensor] : tensors) {
    if (!found.contains(id_of(tensor)) && !non_persistent.contains(name))
      pairing.fit.left_over.missing.push_back(name);
  }
  for (const auto& [name, info] : file.tensors()) {
    if (!used.contains(name)) pairing.fit.left_over.extra.push_back(name);
  }
  return pairing;
}

/// Where the name and each part after a dot begin.
std::vector<std::size_t> part_starts(const std::string& name) {
  std::vector<std::size_t> starts = {0};
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (name[at] == '.') starts.push_back(at + 1);
  }
  return starts;
}

/// Each of the file's names votes for the prefixes that turn it into the model's with the longest
/// common ending. These have the most votes.
std::vector<LoadOptions> likely_prefixes(const WeightsReader& file, const NamedTensors& tensors) {
  constexpr std::size_t kMostTried = 8;
  std::map<std::string, std::vector<std::string>> beginnings;  // by ending
  for (const auto& [name, tensor] : tensors) {
    for (const std::size_t start : part_starts(name)) {
      auto& listed = beginnings[name.substr(start)];
      if (listed.size() < kMostTried) listed.push_back(name.substr(0, start));
    }
  }
  std::map<std::pair<std::string, std::string>, int> votes;
  for (const auto& [name, info] : file.tensors()) {
    for (const std::size_t start : part_starts(name)) {
      const auto listed = beginnings.find(name.substr(start));
      if (listed == beginnings.end()) continue;
      for (const std::string& added : listed->second) ++votes[{name.substr(0, start), added}];
      break;
    }
  }
  std::multimap<int, LoadOptions, std::greater<>> ranked;
  for (const auto& [prefixes, count] : votes)
    ranked.emplace(count, LoadOptions{prefixes.first, prefixes.second});
  std::vector<LoadOptions> likely;
  for (const auto& [count, options] : ranked) {
    if (likely.size() < kMostTried) likely.push_back(options);
  }
  return likely;
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 3;
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    if (shown.size() < kShown) shown.push_back(quote(name));
  }
  return join(shown, ", ") +
         (names.size() > kShown ? concat(" and ", names.size() - kShown, " more") : "");
}

/// The options that load the most, as they would be written, and what they would leave.
std::string remedy(const WeightsReader& file, const NamedTensors& tensors,
                   const std::set<std::string>& non_persistent, const LoadOptions& given,
                   const WeightsFit& as_given) {
  LoadOptions best = given;
  WeightsFit best_fit = as_given;
  for (const LoadOptions& options : likely_prefixes(file, tensors)) {
    Pairing tried = pair_names(file, tensors, non_persistent, options);
    if (!tried.conflict.empty() || tried.fit.targets.size() <= best_fit.targets.size()) continue;
    best = options;
    best_fit = std::move(tried.fit);
  }
  if (best_fit.targets.empty())
    return "no prefix makes them fit; are these another model's weights?";
  const auto& [missing, extra] = best_fit.left_over;
  std::vector<std::string> fields;
  if (!best.strip_prefix.empty()) fields.push_back(".strip_prefix = " + quote(best.strip_prefix));
  if (!best.add_prefix.empty()) fields.push_back(".add_prefix = " + quote(best.add_prefix));
  if (!missing.empty()) fields.emplace_back(".allow_missing = true");
  if (!extra.empty()) fields.emplace_back(".allow_extra = true");
  std::string text = concat("load(path, {", join(fields, ", "), "}) would load ",
                            best_fit.targets.size(), " of the file's ", file.tensors().size());
  if (best_fit.targets.size() == as_given.targets.size()) return text;
  if (!missing.empty()) text += ", without the model's " + some_of(missing);
  if (!extra.empty()) text += ", passing over " + some_of(extra);
  return text;
}

}  // namespace

WeightsFit fit_weights(const WeightsReader& file, const NamedTensors& tensors,
                       const std::set<std::string>& non_persistent, const LoadOptions& options) {
  const auto [fit, conflict] = pair_names(file, tensors, non_persistent, options);
  if (!conflict.empty()) throw std::invalid_argument(conflict);
  for (const auto& [name, tensor] : fit.targets) type_of(name, file.tensors().at(name));
  const auto& [missing, extra] = fit.left_over;
  // With both allowed, a wrong prefix would otherwise load nothing in silence.
  const bool loads_nothing = fit.targets.empty() && !missing.empty();
  if (!loads_nothing && (missing.empty() || options.allow_missing) &&
      (extra.empty() || options.allow_extra)) {
    return fit;
  }
  const std::string path = file.path().string();
  std::vector<std::string> lines;
  if (!missing.empty()) lines.push_back(concat(path, " lacks the model's ", some_of(missing)));
  if (!extra.empty())
    lines.push_back(concat("the model has no place for ", some_of(extra), " of ", path));
  lines.push_back(remedy(file, tensors, non_persistent, options, fit));
  throw std::invalid_argument(join(lines, "\n"));
}

}  // namespace xlaunch::detail
