#include "runtime/api/job.h"

#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/config_path.h"
#include "runtime/api/failure.h"
#include "runtime/api/rank_owner.h"
#include "runtime/device/device.h"
#include "runtime/device/random.h"

namespace xlaunch::detail {
namespace {

void mention_unused_config(const Environment& environment, const WorkerPlace& place) {
  static bool mentioned = false;
  if (place.rank != 0 || !place.status_file.empty() || std::exchange(mentioned, true)) return;
  if (const auto file = find_config_file(environment)) {
    std::cerr << concat("xlaunch: ", file->string(),
                        " is not in use, as this program was not started by `xlaunch run`\n");
  }
}

std::chrono::milliseconds timeout_of(const Setup& setup) {
  // The launcher sees every rank, so it gets the time to name the cause first.
  const double margin = setup.status.path().empty() ? 0 : 5;
  return std::chrono::milliseconds(
      std::llround((setup.settings.number("recovery.hang_timeout") + margin) * 1000));
}

GroupOptions group_options(const Setup& setup, c10::Device device) {
  return {
      .backend = setup.settings.text("hardware.backend"),
      .device = device,
      .node_rank = setup.place.node_rank,
      .master_addr = setup.place.world_size > 1 ? setup.place.master_addr : "",
      .status = setup.status,
      .has_launcher = !setup.status.path().empty(),
      .join_timeout = std::chrono::duration<double>(setup.settings.number("cluster.join_timeout")),
      .monitor = device.is_cpu() ? nullptr : std::make_shared<DeviceMonitor>(device, setup.status)};
}

std::shared_ptr<Communicator> with_same_settings(std::shared_ptr<Communicator> world,
                                                 const Settings& settings) {
  std::vector<std::string> lines;
  for (const SettingSpec& spec : settings_table()) {
    if (spec.key.starts_with("training.") || spec.key.starts_with("ddp.")) {
      lines.push_back(concat(spec.key, " = ", settings.text(spec.key)));
    }
  }
  world->require_same("settings", lines);
  return world;
}

bool needs_prepared_optimizer(const Settings& settings) {
  return settings.integer("training.accumulation_steps") > 1 ||
         settings.text("training.precision") == "fp16" ||
         settings.text("training.sharding") != "ddp" ||
         settings.number("training.max_grad_norm") > 0 ||
         settings.number("training.max_grad_value") > 0;
}

void check_arguments(const at::Tensor& loss, const BackwardOptions& options) {
  if (!loss.defined() || loss.numel() != 1) {
    throw std::invalid_argument("backward takes a loss of one element; take the mean first");
  }
  if (options.count && (!std::isfinite(*options.count) || *options.count < 0)) {
    throw std::invalid_argument(concat("backward takes a count from 0 up, not ", *options.count));
  }
}

}  // namespace

Setup Setup::from_environment() {
  const Environment environment = current_environment();
  Setup setup{.settings = read_worker_settings(environment), .place = claim_place(environment)};
  setup.status = StatusPage::attach(setup.place.status_file);
  if (!is_child_of_rank(environment)) mention_unused_config(environment, setup.place);
  return setup;
}

std::shared_ptr<Job> Job::connect(const Setup& setup) {
  const c10::Device device = choose_device(setup.settings, setup.place);
  set_up_device(device, setup.settings);
  const auto timeout = timeout_of(setup);
  StatusPage(setup.status).enter_collective("start-up");
  const Rendezvous rendezvous{open_store(setup.place, timeout), setup.place.rank,
                              setup.place.world_size, timeout};
  return std::make_shared<Job>(setup, device,
                               Communicator::connect(rendezvous, group_options(setup, device)));
}

std::shared_ptr<Job> Job::adopt(const Setup& setup,
                                const c10::intrusive_ptr<c10d::Backend>& backend,
                                const StorePtr& store, c10::Device device) {
  if (!store) throw std::invalid_argument("adopting a process group takes its store too");
  if (!device.is_cpu() && !device.has_index()) {
    throw std::invalid_argument(
        concat("give the adopted group's device an index, as in ", device, ":0"));
  }
  set_up_device(device, setup.settings);
  const GroupOptions wiring = group_options(setup, device);
  const Channel data(backend, setup.status, wiring.monitor);
  // Counted in the store, as ranks may have adopted different numbers of other groups.
  const auto adoption = store->add(concat("xlaunch/adoptions/", data.rank()), 1);
  const Rendezvous rendezvous{with_prefix(concat("xlaunch/adopted/", adoption), store), data.rank(),
                              data.size(), timeout_of(setup)};
  return std::make_shared<Job>(setup, device, Communicator::adopt(data, rendezvous, wiring));
}

Job::Job(const Setup& setup, c10::Device job_device, std::shared_ptr<Communicator> all_ranks)
    : settings(setup.settings),
      place(setup.place),
      status(setup.status),
      device(job_device),
      world(with_same_settings(std::move(all_ranks), settings)),
      accumulation_steps(settings.integer("training.accumulation_steps")),
      autocast(AutocastState::for_precision(settings.text("training.precision"), device.type())),
      scaler(settings.text("training.precision") == "fp16", device),
      engine(Layout::from_settings(settings, world, place.node_rank),
             settings.boolean("training.drift_check")),
      log(world),
      pid_(getpid()) {
  seed_generators(device, settings.integer("training.seed"));
}

void Job::part_random_streams() {
  if (!std::exchange(streams_are_parted, true)) seed_generators_by_rank(device, world->rank());
}

void Job::begin_forward(bool is_training) {
  part_random_streams();
  engine.registry.adopt_replaced();
  if (is_training) advance_log();
}

void Job::advance_log() {
  // A GAN's second loss belongs on the line of its first, and only the next update tells whether
  // this is such a loss.
  if (opens_step_whoever_updates()) {
    log.set_step(updates + 1);
  } else {
    log.leave_step_open();
  }
}

bool Job::opens_step_whoever_updates() const {
  const auto optimizers = std::span(engine.registry.accumulations()).subspan(1);
  const auto count = std::ranges::count_if(optimizers, &AccumulationState::has_updated_in_step);
  return count == 0 || count == std::ssize(optimizers);
}

double Job::share() const {
  const BatchInfo* batch = batch_tracker->training_batch();
  if (batch == nullptr) return 1 / static_cast<double>(world->size() * accumulation_steps);
  return static_cast<double>(batch->samples) / static_cast<double>(batch->samples_in_update);
}

bool Job::is_due(const AccumulationState& accumulation) const {
  const BatchInfo* batch = batch_tracker->training_batch();
  return batch == nullptr ? accumulation.steps + 1 >= accumulation_steps : batch->closes_update;
}

void Job::backward(const at::Tensor& loss, const BackwardOptions& options,
                   AccumulationState* only) {
  const Registry& registry = engine.registry;
  check_arguments(loss, options);
  if (registry.optimizers() == 0 && needs_prepared_optimizer(settings)) {
    throw UsageError(
        "accumulation, clipping, fp16 and sharding need a prepared optimizer; call "
        "runtime.prepare(optimizer), keep the result, and step that");
  }
  for (const AccumulationState* accumulation : registry.accumulations()) {
    if (accumulation->watcher) accumulation->watcher->before_backward();
  }
  const auto counts_as_last = [this](const AccumulationState* accumulation) {
    return accumulation->steps + 1 >= accumulation_steps;
  };
  batch_tracker->begin_backward(
      options.count.has_value(),
      {.samples = 1,
       .samples_in_update = world->size() * accumulation_steps,
       .closes_update = std::ranges::any_of(registry.accumulations(), counts_as_last)});
  const BatchInfo batch =
      batch_tracker->training_batch() ? *batch_tracker->training_batch() : BatchInfo();
  engine.drift.note_batch(batch.epoch, batch.first_sample);
  mention_missed_autocast(loss);
  part_random_streams();
  advance_log();

  BackwardRequest request{.loss = loss,
                          .share = share(),
                          .loss_scale = scaler.scale(),
                          .retain_graph = options.retain_graph,
                          .is_filler = batch_tracker->is_filler(),
                          .only = only};
  if (options.count) request.count = batch_tracker->is_filler() ? 0 : *options.count;
  const auto due = [this](const AccumulationState* accumulation) { return is_due(*accumulation); };
  request.closes_update =
      no_sync_depth == 0 &&
      (only == nullptr ? std::ranges::any_of(registry.accumulations(), due) : due(only));
  drop_abandoned_updates();
  const std::string finished_lines = request.closes_update ? log.take_finished() : "";
  request.piggyback = static_cast<double>(finished_lines.size());

  if (request.has_weight() && !loss.requires_grad()) {
    throw std::invalid_argument(
        "the loss has no gradient; look for a detach() or a NoGradGuard, or give a count of 0 if "
        "this rank has nothing to add");
  }
  for (Losses* losses : loss_watchers) {
    if (request.has_weight()) losses->emplace_back(updates + 1, DeferredNumber(loss));
  }
  world->mark_device_progress();
  batch_tracker->loss_is_discarded = !request.has_weight();
  const auto reset = c10::make_scope_exit([this] { batch_tracker->loss_is_discarded = false; });
  const auto gathered = engine.backward(request);
  if (!engine.drift.trained_leaf().empty()) {
    warn_once(concat("a tensor (", engine.drift.trained_leaf(),
                     ") that is not prepared gets a gradient and changes, so each rank trains its "
                     "own, and no checkpoint holds it; prepare its model or its optimizer. If that "
                     "is meant, use --drift-check false"));
  }
  if (gathered) log.write(world->gather_texts(finished_lines, *gathered, Engine::kPiggyback));
  if (registry.optimizers() == 0 && request.closes_update) set_updates(updates + 1);
}

void Job::drop_abandoned_updates() {
  const BatchInfo* batch = batch_tracker->training_batch();
  if (batch == nullptr || !batch->opens_update) return;
  for (AccumulationState* accumulation : engine.registry.accumulations()) {
    if (accumulation->steps == 0) continue;
    accumulation->clear();
    accumulation->steps = 0;
  }
}

void Job::mention_missed_autocast(const at::Tensor& loss) {
  // It walks the graph again, so only for the first losses after each `prepare`.
  constexpr int kLossesChecked = 16;
  const std::size_t version = engine.registry.version();
  if (std::exchange(autocast_checked_for_, version) != version)
    autocast_checks_left_ = kLossesChecked;
  if (!autocast.is_on || autocast_checks_left_ == 0) return;
  --autocast_checks_left_;
  if (const Parameter* parameter = find_missed_autocast(loss, engine.registry)) {
    warn_once(concat("the forward pass through ", quote(parameter->name), " ran in fp32, not ",
                     settings.text("training.precision"),
                     "; call model(x) in place of model->forward(x), or hold model.scope()"));
  }
}

void Job::warn_once(const std::string& message) {
  if (!warnings_.insert(message).second || world->rank() != 0) return;
  log.clear_progress();
  std::cerr << concat("xlaunch: ", message, '\n');
}

void Job::set_updates(std::int64_t count) {
  updates = count;
  status.report_step(count);
  world->note_updates(count);
  engine.drift.note_step(count);
}

void Job::note_update(AccumulationState& accumulation) {
  // A step lasts until an optimizer updates for the second time.
  if (accumulation.has_updated_in_step || opens_step_whoever_updates()) {
    for (AccumulationState* other : engine.registry.accumulations())
      other->has_updated_in_step = false;
    set_updates(updates + 1);
  }
  accumulation.has_updated_in_step = true;
  log.resolve_step(updates);
  world->mark_device_progress();
}

void Job::leave_preempted() {
  finish();
  status.report_saved();
  if (world->rank() == 0 && status.path().empty())
    std::cerr << concat("xlaunch: stopping as asked; step ", updates, " is saved\n");
  if (is_inside_run) throw Preempted();  // NOLINT(bugprone-std-exception-baseclass)
  exit_at_once(kExitPreempted);
}

void Job::finish() {
  if (std::exchange(is_over, true) || getpid() != pid_) return;  // a forked child is no rank
  if (log.is_open()) log.flush("the end of the program");
  if (engine.drift.has_trained()) check_result();
  world->close();
}

void Job::check_result() {
  // A rank may work on alone for any time, or exit without coming here. Neither is a failure.
  world->hide_agreements();
  try {
    engine.drift.check("the end of the program", DriftCheck::Occasion::kResult);
  } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace xlaunch::detail
