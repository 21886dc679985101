#include "xlaunch/model.h"

#include <torch/nn/module.h>

#include "lib/base/text.h"
#include "runtime/api/job.h"
#include "runtime/checkpoint/weights_file.h"
#include "runtime/device/cpu/block_allocator.h"
#include "runtime/parallel/bucket_gradients.h"
#include "runtime/tensor/memory_order.h"
#include "runtime/torch_compat/autograd_graph.h"
#include "xlaunch/sync_batch_norm.h"

namespace xlaunch {
namespace {

NamedTensors listed(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors list;
  for (const auto& item : tensors) {
    if (item.value().defined()) list.emplace_back(item.key(), item.value());
  }
  return list;
}

/// Also lists those that the module has gained since it was prepared.
NamedTensors refresh_parameters(const torch::nn::Module& module, const detail::Registry& registry,
                                detail::ParameterSet& set) {
  NamedTensors parameters = listed(module.named_parameters());
  set.unprepared = parameters;
  std::erase_if(set.unprepared, [&](const auto& entry) { return registry.find(entry.second); });
  return parameters;
}

/// Pairs of a buffer and a copy. SyncBatchNorm's are left out, as it passes over fillers itself.
void copy_buffers(const torch::nn::Module& module,
                  std::vector<std::pair<at::Tensor, at::Tensor>>& copies) {
  if (module.as<SyncBatchNormImpl>() != nullptr) return;
  for (const auto& [name, buffer] : listed(module.named_buffers(false))) {
    if (buffer.layout() == at::kStrided) copies.emplace_back(buffer, buffer.detach().clone());
  }
  for (const auto& child : module.children()) copy_buffers(*child, copies);
}

/// What a forward pass in this scope does to the buffers is undone, unless it resizes them or
/// another rank's have replaced them since.
Scope keep_buffers(const torch::nn::Module& module,
                   const std::shared_ptr<detail::ParameterSet>& set, bool is_wanted) {
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  if (!is_wanted) return Scope([] {});
  copy_buffers(module, copies);
  return Scope([copies = std::move(copies), set, broadcasts = set->broadcasts] {
    if (set->broadcasts != broadcasts) return;
    for (const auto& [buffer, copy] : copies) {
      if (buffer.sizes() == copy.sizes()) detail::overwrite(buffer, copy);
    }
  });
}

}  // namespace

ModelBase::ModelBase(std::shared_ptr<detail::Job> job, std::shared_ptr<torch::nn::Module> module,
                     const DdpOptions& options)
    : job_(std::move(job)), module_(std::move(module)) {
  detail::Registry& registry = job_->engine.registry;
  const NamedTensors parameters = listed(module_->named_parameters());
  const auto is_known = [&](const auto& entry) { return registry.find(entry.second) != nullptr; };
  // The module's own `to` lets a recurrent layer pack its weights for cuDNN.
  if (std::ranges::none_of(parameters, is_known)) module_->to(job_->device);
  const NamedTensors buffers = listed(module_->named_buffers());
  // Unlike it, this passes over the parts that are sharded already.
  for (const auto& [name, tensor] : parameters) detail::move_in_place(tensor, job_->device);
  for (const auto& [name, tensor] : buffers) detail::move_in_place(tensor, job_->device);
  parameters_ = registry.add(parameters, buffers, {options, job_->settings});
  if (module_.use_count() > 0) parameters_->owner = module_;
  detail::release_spare_blocks();
}

Scope ModelBase::scope() const {
  job_->begin_forward(at::GradMode::is_enabled() && module_->is_training());
  detail::Registry& registry = job_->engine.registry;
  const bool is_first =
      at::GradMode::is_enabled() && !std::exchange(parameters_->has_had_scope, true);
  if (is_first || job_->engine.drift.wants_unprepared()) {
    for (const auto& [name, tensor] : refresh_parameters(*module_, registry, *parameters_)) {
      if (detail::Parameter* parameter = registry.find(tensor))
        parameter->was_in_scope = parameter->was_in_scope || at::GradMode::is_enabled();
    }
  }
  struct Entered {
    Scope buffers;
    Scope autocast;
    Scope gathering;
    Scope one_thread;  // for a gradient that the program takes itself
  };
  const std::shared_ptr<Entered> entered(new Entered{
      // NOLINT(modernize-make-shared): scopes cannot move
      keep_buffers(*module_, parameters_,
                   job_->batch_tracker->is_filler() && module_->is_training()),
      job_->autocast.enter(),
      registry.gatherer.gather_on_use(detail::ParameterGatherer::Phase::kForward),
      detail::backward_on_this_thread()});
  return Scope([entered] {});
}

Scope ModelBase::whole_parameters() const {
  detail::Registry& registry = job_->engine.registry;
  registry.adopt_replaced();
  std::vector<detail::Bucket*> buckets;
  for (const auto& [name, tensor] : listed(module_->named_parameters())) {
    if (const detail::Parameter* parameter = registry.find(tensor))
      buckets.push_back(parameter->bucket);
  }
  return registry.gatherer.keep_whole(buckets);
}

at::Tensor ModelBase::gradient(const at::Tensor& parameter) const {
  const detail::Parameter* found = job_->engine.registry.find(parameter);
  if (found == nullptr)
    throw std::invalid_argument("gradient() takes a parameter of a prepared model");
  job_->world->agree("the gradient of " + quote(found->name));
  job_->engine.synchronize();
  return found->bucket->gradients().whole(*found);
}

NamedTensors ModelBase::tensors() const {
  NamedTensors all = refresh_parameters(*module_, job_->engine.registry, *parameters_);
  for (auto& buffer : listed(module_->named_buffers())) all.push_back(std::move(buffer));
  return all;
}

void ModelBase::save(const std::filesystem::path& file) const {
  save_weights(*job_, tensors(), file);
}
void ModelBase::load(const std::filesystem::path& file) const {
  load_weights(*job_, tensors(), file);
}

void ModelBase::note_tensor(const at::Tensor& input) const {
  if (at::GradMode::is_enabled()) job_->batch_tracker->note_input(input);
}

void ModelBase::hand_out(at::Tensor& output) const {
  if (detail::ParameterGatherer::is_gathered_view(output)) output = output.clone();
  if (job_->autocast.is_on && output.scalar_type() == job_->autocast.type)
    output = output.to(at::kFloat);
}

}  // namespace xlaunch
