#include "xlaunch/model.h"

#include "lib/base/text.h"
#include "runtime/api/job.h"
#include "runtime/api/script_mirror.h"
#include "runtime/checkpoint/weights_file.h"
#include "runtime/parallel/bucket_gradients.h"
#include "runtime/parallel/modules.h"
#include "runtime/training/step.h"

namespace xlaunch {

ModelBase::ModelBase(std::shared_ptr<detail::Job> job, std::shared_ptr<torch::nn::Module> module,
                     const DdpOptions& options)
    : job_(std::move(job)),
      module_(std::move(module)),
      parameters_(prepare_module(module_, job_->engine.registry, {options, job_->setup.settings})) {
}

Scope ModelBase::scope() const {
  const auto enter = [this] {
    return forward_scope(job_->step, job_->engine, *module_, parameters_,
                         job_->batches->is_filler());
  };
  auto* script = module_->as<detail::ScriptMirror>();
  return script == nullptr ? enter() : script->lend_buffers(enter);
}

Scope ModelBase::whole_parameters() const {
  detail::Registry& registry = job_->engine.registry;
  registry.adopt_replaced();
  std::vector<detail::Bucket*> buckets;
  for (const auto& [name, tensor] : detail::parameters_of(*module_)) {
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
  if (auto* script = module_->as<detail::ScriptMirror>()) script->refresh();
  NamedTensors all = refresh_parameters(*module_, job_->engine.registry, *parameters_);
  for (auto& buffer : detail::buffers_of(*module_)) all.push_back(std::move(buffer));
  return all;
}

void ModelBase::save(const std::filesystem::path& file) const { save(file, {}); }

void ModelBase::save(const std::filesystem::path& path, const SaveOptions& options) const {
  const detail::PhaseScope phase(detail::Phase::kSave);
  save_weights(job_->engine.registry, job_->engine.drift, tensors(),
               detail::non_persistent_buffers(*module_), path, options);
}

void ModelBase::load(const std::filesystem::path& file) const { load(file, {}); }

LoadResult ModelBase::load(const std::filesystem::path& path, const LoadOptions& options) const {
  return load_weights(job_->engine.registry, tensors(), detail::non_persistent_buffers(*module_),
                      path, options);
}

void ModelBase::note_tensor(const at::Tensor& input) const {
  if (at::GradMode::is_enabled()) job_->batches->note_input(input);
}

void ModelBase::hand_out(at::Tensor& output) const {
  if (detail::ParameterGatherer::is_gathered_view(output)) output = output.clone();
  const detail::AutocastState& autocast = job_->step.autocast;
  if (autocast.is_on && output.scalar_type() == autocast.type) output = output.to(at::kFloat);
}

}  // namespace xlaunch
