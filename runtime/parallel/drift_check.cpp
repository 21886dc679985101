#include "runtime/parallel/drift_check.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <bit>
#include <map>

#include "lib/text.h"
#include "runtime/fingerprint.h"

namespace xlaunch::detail {
namespace {

enum BallotIndex : std::uint8_t { kProgressHash, kHasEdits };
enum EditedBy : std::uint8_t { kNoRank, kRank0Alone, kOtherRanks };

constexpr std::string_view kWeightCauses =
    "The usual causes are a change to a parameter or its .grad() on some ranks only; a layer that "
    "changes its weights by its input, as an embedding with max_norm does; a layer that was added "
    "or replaced after prepare(); and faulty memory on one device. Make each change alike on every "
    "rank, between updates, and prepare a model again when it has new layers.";

/// 1, 2, 4 and so on, and then every 128th.
bool is_scheduled(std::int64_t count) {
  constexpr std::int64_t kLongestGap = 128;
  return count % kLongestGap == 0 || std::has_single_bit(static_cast<std::uint64_t>(count));
}

double as_exact_number(std::size_t hash) {
  return static_cast<double>(c10::twang_mix64(hash) >> 12U);
}

bool is_gathered(const Parameter& parameter) {
  return parameter.bucket->layout().sharded == Sharded::kParameters;
}

/// Changes with every write but those through `.data()` or a pointer, which the schedule finds.
Parameter::Stamp stamp_of(const at::Tensor& tensor) {
  return {tensor.is_inference() ? 0 : tensor._version(), tensor.storage().unsafeGetStorageImpl()};
}

/// Memory that the program has lent through `from_blob` may be gone by the end.
bool owns_memory(const at::Tensor& tensor) {
  return tensor.storage().data_ptr().get_context() != nullptr;
}

}  // namespace

DriftCheck::DriftCheck(Registry& registry, bool is_wanted)
    : registry_(registry), world_(*registry.layout.world), is_on_(is_wanted && world_.size() > 1) {
  if (!is_on_) return;
  registry.residency.before_resharding = [](Parameter& parameter) {
    const at::Tensor now = fingerprint(parameter.tensor);
    at::Tensor& sum = parameter.edit_fingerprints;
    sum = sum.defined() ? sum + now : now;
  };
}

std::size_t DriftCheck::add_optimizer() {
  optimizers_.emplace_back();
  return optimizers_.size() - 1;
}

void DriftCheck::note_update(std::size_t optimizer, std::int64_t updates,
                             std::vector<double> rates) {
  optimizers_[optimizer] = {updates, std::move(rates)};
  if (is_on_) notice_edits();
}

void DriftCheck::note_updated(const Window& window) const {
  for (Parameter* parameter : window.parameters) parameter->stamp = stamp_of(parameter->tensor);
}

void DriftCheck::note_resumed() {
  passes_ = 0;
  progress_agreed_at_ = weights_agreed_at_ = step_;
}

void DriftCheck::note_unprepared_leaves(std::size_t count) {
  if (count <= most_unprepared_leaves_) return;
  most_unprepared_leaves_ = count;
  passes_to_look_ = 2;  // this one, and the next, whose forward pass is still to come
}

bool DriftCheck::wants_unprepared() const {
  return is_on_ && (passes_to_look_ > 0 || is_scheduled(passes_ + 1));
}

bool DriftCheck::notice_edits() {
  bool any = false;
  for (Parameter* parameter : registry_.parameters()) {
    const auto before = std::exchange(parameter->stamp, stamp_of(parameter->tensor));
    if (is_gathered(*parameter)) {
      parameter->awaits_check = parameter->edit_fingerprints.defined();
    } else if (before.second != nullptr && before != parameter->stamp) {
      parameter->is_edited_since_pass = true;
      // Elsewhere a difference stays to be found, so a moving average need not be read each time.
      const bool would_be_overwritten = registry_.layout.sharded != Sharded::kNothing &&
                                        parameter->window != registry_.windows().front();
      if (is_scheduled(++parameter->edits) || would_be_overwritten) parameter->awaits_check = true;
    }
    any = any || parameter->awaits_check;
  }
  return any;
}

DriftCheck::Ballot DriftCheck::ballot() {
  if (!is_on_) return {};
  std::size_t hash = c10::get_hash(step_, batch_[0], batch_[1]);
  for (const auto& [updates, rates] : optimizers_) hash = c10::get_hash(hash, updates, rates);
  const bool has_edits = notice_edits();
  return {as_exact_number(hash), has_edits || passes_to_look_ == 1 ? 1.0 : 0.0};
}

void DriftCheck::follow_up(const Tally& tally, std::size_t first, bool closes_update) {
  if (!is_on_) return;
  has_trained_ = true;
  compare_progress(tally, first);
  const bool is_complete = closes_update && is_scheduled(++passes_);
  if (closes_update && passes_to_look_ > 0) --passes_to_look_;
  if (tally.max(first + kHasEdits) > 0) {
    take_samples(share_edits(&Parameter::awaits_check), is_complete);
  } else if (is_complete) {
    take_samples(std::vector<std::uint8_t>(registry_.parameters().size()), true);
  }
  for (Parameter* parameter : registry_.parameters()) parameter->is_edited_since_pass = false;
  compare_samples(world_.device().is_cpu());
}

void DriftCheck::meet(std::string_view action) {
  if (is_on_) follow_up(world_.agree(action, ballot()), 0, false);
}

void DriftCheck::check(std::string_view action, Occasion occasion) {
  if (!is_on_) return;
  note_batch(-1, -1);
  compare_progress(world_.agree(action, ballot()), 0);
  const auto edited = share_edits(&Parameter::awaits_check);
  if (occasion == Occasion::kResult) {
    take_samples(edited, true, share_edits(&Parameter::is_edited_since_pass));
  } else {
    take_samples(edited, true);
  }
  compare_samples(true);
}

std::vector<std::uint8_t> DriftCheck::share_edits(bool Parameter::* flag) const {
  const auto& parameters = registry_.parameters();
  const at::Tensor flags = at::zeros({std::ssize(parameters) + 1}, at::kByte);
  auto* edited = flags.data_ptr<std::uint8_t>();
  for (const Parameter* parameter : parameters) {
    if (parameter->*flag)
      edited[parameter->number] = world_.rank() == 0 ? kRank0Alone : kOtherRanks;
  }
  world_.control().all_reduce(flags, Reduce::kMax).wait();
  return {edited, edited + parameters.size()};
}

void DriftCheck::take_samples(const std::vector<std::uint8_t>& edited, bool is_complete,
                              const std::vector<std::uint8_t>& excused) {
  const Scope untouched = Residency::ignore_touches();
  const Layout& layout = registry_.layout;
  const bool is_result = !excused.empty();
  NamedTensors wholes;
  NamedTensors shards;
  const auto add_whole = [&](std::string name, const at::Tensor& tensor) {
    if (!is_result || owns_memory(tensor))
      wholes.emplace_back(std::move(name), fingerprint(tensor.detach().to(world_.device())));
  };
  for (const auto& set : registry_.sets()) {
    for (const auto& bucket : set->buckets) {
      for (Parameter& parameter : bucket->parameters()) {
        const at::Tensor recorded = std::exchange(parameter.edit_fingerprints, at::Tensor());
        parameter.awaits_check = false;
        const bool is_edited = edited[parameter.number] != kNoRank;
        if (!set->options.init_sync || (!is_edited && !is_complete)) continue;
        const std::string name = concat(parameter.number, ' ', quote(parameter.name));
        if (!is_gathered(parameter)) {
          if (!is_result || excused[parameter.number] != kRank0Alone)
            add_whole(name, parameter.tensor);
          continue;
        }
        if (is_edited) {
          wholes.emplace_back(
              name, recorded.defined() ? recorded
                                       : at::zeros({}, parameter.piece.options().dtype(at::kLong)));
        }
        if (layout.replicas) shards.emplace_back(name, fingerprint(parameter.piece));
      }
    }
    if (is_result || !set->options.init_sync) continue;
    for (const auto& [name, tensor] : set->unprepared)
      add_whole(concat(wholes.size(), ' ', quote(name), ", which is not prepared,"), tensor);
  }
  const auto queue = [&](const NamedTensors& taken, int holder) {
    std::vector<std::string> names;
    std::vector<at::Tensor> values;
    for (const auto& [name, value] : taken) {
      names.push_back(name);
      values.push_back(value);
    }
    samples_.push_back(
        {step_, is_complete, holder, std::move(names),
         LateTensor(values.empty() ? at::zeros({0}, at::kLong) : at::stack(values))});
  };
  if (layout.replicas) queue(shards, layout.shards->rank());
  queue(wholes, 0);
  world_.mark_device_progress();
}

void DriftCheck::compare_samples(bool waits) {
  std::int64_t agreed_at = weights_agreed_at_;
  // With several optimizers, the step before this one may still be the work that is queued last.
  for (; !samples_.empty() && (waits || samples_.front().step + 1 < step_); samples_.pop_front()) {
    compare(samples_.front());
    if (samples_.front().is_complete) agreed_at = samples_.front().step;
  }
  weights_agreed_at_ = agreed_at;
}

void DriftCheck::compare(const Sample& sample) {
  const std::span values(sample.fingerprints.read().const_data_ptr<std::int64_t>(),
                         sample.names.size());
  std::size_t hash = 0;
  for (const std::int64_t value : values) hash = c10::hash_combine(hash, value);
  const Tally tally = world_.agree("the comparison of weights",
                                   {static_cast<double>(sample.holder), as_exact_number(hash)});
  std::map<double, double> hash_by_holder;
  bool all_agree = true;
  for (int rank = 0; rank < world_.size(); ++rank) {
    all_agree =
        all_agree && tally.at(rank, 1) ==
                         hash_by_holder.emplace(tally.at(rank, 0), tally.at(rank, 1)).first->second;
  }
  if (all_agree) return;

  std::string text;
  for (std::size_t index = 0; index < values.size(); ++index)
    text += concat(sample.names[index], '\n', std::hex, values[index], '\n');
  // By holder and name. A rank that lacks an unprepared tensor has not run that model.
  std::map<std::pair<double, std::string>, std::map<int, std::string>> found;
  std::vector<std::pair<double, std::string>> differing;
  const auto texts = world_.gather_texts("the comparison of weights", text);
  for (int rank = 0; rank < world_.size(); ++rank) {
    const auto lines = split(trim(texts[rank]), '\n');
    for (std::size_t line = 0; line + 1 < lines.size(); line += 2) {
      const std::pair key(tally.at(rank, 0), lines[line]);
      auto& by_rank = found[key];
      by_rank[rank] = lines[line + 1];
      if (by_rank.begin()->second != lines[line + 1] && std::ranges::count(differing, key) == 0)
        differing.push_back(key);
    }
  }
  if (differing.empty()) return;
  std::vector<std::string> by_rank(world_.size(), "does not hold that part");
  for (const auto& [rank, value] : found[differing.front()]) by_rank[rank] = "fingerprint " + value;
  const std::string& name = differing.front().second;
  fail(concat("the parameter", name.substr(name.find(' ')),
              differing.size() > 1 ? concat(" (and ", differing.size() - 1, " more)") : ""),
       by_rank, sample.step, weights_agreed_at_, kWeightCauses);
}

void DriftCheck::compare_progress(const Tally& tally, std::size_t first) {
  if (tally.same(first + kProgressHash)) {
    progress_agreed_at_ = step_;
    return;
  }
  const auto require_same = [this](const std::string& what, const std::string& value,
                                   std::string_view causes) {
    const auto by_rank = world_.gather_texts("the comparison of " + what, value);
    const auto step = static_cast<std::int64_t>(
        world_.agree("the comparison of steps", {static_cast<double>(step_)}).max(0));
    if (std::ranges::count(by_rank, value) < world_.size())
      fail(what, by_rank, step, progress_agreed_at_, causes);
  };
  for (std::size_t index = 0; index < optimizers_.size(); ++index) {
    const std::string whose = optimizers_.size() > 1 ? concat(" of optimizer ", index) : "";
    require_same("the count of updates" + whose, concat(optimizers_[index].updates), kSkipTogether);
    std::vector<std::string> rates;
    for (const double rate : optimizers_[index].rates) rates.push_back(in_full(rate));
    require_same("the learning rate" + whose, join(rates, ", "),
                 "The usual causes are a rate that is set on some ranks only, and a plateau "
                 "scheduler that is given each rank's own metric: use runtime.prepare(scheduler).");
  }
  require_same("the count of steps", concat(step_), kSkipTogether);
  require_same(
      "the batch",
      batch_[0] < 0 ? "none" : concat("from sample ", batch_[1], " of epoch ", batch_[0]),
      "The usual cause is a call of next() or set_epoch(), or a batch that is skipped, on "
      "some ranks only. A loader gives each rank its share, so all must take every batch.");
}

void DriftCheck::fail(const std::string& what, const std::vector<std::string>& by_rank,
                      std::int64_t step, std::int64_t agreed_at, std::string_view causes) {
  is_on_ = false;  // a program that catches this has been told
  registry_.residency.before_resharding = nullptr;
  throw DriftError(concat("the ranks have drifted apart: ", what, " differs at update ", step,
                          ", and last agreed at update ", agreed_at),
                   by_rank,
                   concat(causes, " If the ranks differ on purpose, use --drift-check false."));
}

}  // namespace xlaunch::detail
