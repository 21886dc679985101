#include "xlaunch/model.h"

#include <torch/nn/module.h>

#include "lib/text.h"
#include "runtime/checkpoint/weights_file.h"
#include "runtime/host_memory.h"
#include "runtime/job.h"
#include "runtime/parallel/autograd_graph.h"
#include "runtime/parallel/bucket_gradients.h"

namespace xlaunch {
namespace {

NamedTensors listed(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors list;
  for (const auto& item : tensors) {
    if (item.value().defined()) list.emplace_back(item.key(), item.value());
  }
  return list;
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
  struct Entered {
    Scope autocast;
    Scope gathering;
    Scope one_thread;  // for a gradient that the program takes itself
  };
  const std::shared_ptr<Entered> entered(new Entered{
      // NOLINT(modernize-make-shared): scopes cannot move
      job_->autocast.enter(),
      job_->engine.registry.residency.gather_on_touch(detail::Residency::Phase::kForward),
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
  return registry.residency.keep_whole(buckets);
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
  NamedTensors all = listed(module_->named_parameters());
  for (auto& buffer : listed(module_->named_buffers())) all.push_back(std::move(buffer));
  return all;
}

void ModelBase::save(const std::filesystem::path& file) const {
  save_weights(*job_, tensors(), file);
}
void ModelBase::load(const std::filesystem::path& file) const {
  load_weights(*job_, tensors(), file);
}

void ModelBase::hand_out(at::Tensor& output) const {
  if (detail::Residency::is_borrowed(output)) output = output.clone();
  if (job_->autocast.is_on && output.scalar_type() == job_->autocast.type)
    output = output.to(at::kFloat);
}

}  // namespace xlaunch
