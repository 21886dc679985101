#include "xlaunch/checkpoints.h"

#include <ATen/ops/full.h>

#include "runtime/api/job.h"
#include "runtime/checkpoint/tensor_types.h"
#include "runtime/checkpoint/weights_file.h"
#include "runtime/tensor/memory_order.h"
#include "runtime/training/save_policy.h"

namespace xlaunch {

struct detail::CheckpointsState {
  CheckpointsState(std::shared_ptr<Job> shared_job, const std::filesystem::path& folder,
                   const CheckpointOptions& options)
      : job(std::move(shared_job)),
        manager(job->engine.registry, job->log, job->record, job->setup.status, folder, options,
                {.attempt = job->setup.place.attempt,
                 .timeout = std::chrono::duration<double>(
                     job->setup.settings.number("recovery.store_timeout"))}),
        policy(manager, options, job->step, job->engine, *job->batches, job->log,
               job->setup.status) {}

  void keep(const std::string& name, const std::function<at::Tensor()>& get,
            const std::function<void(const at::Tensor&)>& set) {
    manager.add(value_state(name, *job->world, job->log, get, set));
  }

  std::shared_ptr<Job> job;
  CheckpointManager manager;
  SavePolicy policy;
};

Checkpoints::Checkpoints(const std::shared_ptr<detail::Job>& job,
                         const std::filesystem::path& folder, const CheckpointOptions& options)
    : state_(std::make_unique<detail::CheckpointsState>(job, folder, options)) {}

Checkpoints::Checkpoints(Checkpoints&& other) noexcept = default;

Checkpoints::~Checkpoints() noexcept(false) {
  if (state_ && std::uncaught_exceptions() == 0) wait();
}

void Checkpoints::add(const ModelBase& model) {
  state_->manager.add_model([model] { return model.tensors(); },
                            detail::non_persistent_buffers(*model.module_));
}

void Checkpoints::add(const Optimizer& optimizer) { state_->policy.add(optimizer.state_); }
void Checkpoints::add(const LoaderBase& loader) { state_->policy.add(loader.state_); }

void Checkpoints::add(const PlateauScheduler& scheduler) {
  state_->manager.add(
      detail::plateau_state(state_->manager.next_name("plateau"), *scheduler.scheduler_));
}

void Checkpoints::add(torch::optim::LRScheduler& scheduler) {
  state_->manager.add(detail::scheduler_state(state_->manager.next_name("scheduler"), scheduler));
}

void Checkpoints::keep(const std::string& name, at::Tensor& tensor) {
  state_->keep(
      name, [&tensor] { return tensor; },
      [&tensor](const at::Tensor& saved) {
        if (!saved.defined() || !tensor.defined()) {
          tensor = saved;
        } else if (tensor.sizes() == saved.sizes() && tensor.dtype() == saved.dtype()) {
          detail::overwrite(tensor, saved);
        } else {
          tensor = saved.to(tensor.device());
        }
      });
}

void Checkpoints::keep(const std::string& name, std::string& text) {
  state_->keep(
      name, [&text] { return detail::bytes_tensor(text); },
      [&text](const at::Tensor& saved) { text = detail::tensor_bytes(saved); });
}

void Checkpoints::keep_number(const std::string& name, std::function<double()> get,
                              std::function<void(double)> set) {
  state_->keep(
      name, [get = std::move(get)] { return at::full({}, get(), at::kDouble); },
      [set = std::move(set)](const at::Tensor& saved) { set(saved.item<double>()); });
}

void Checkpoints::keep_number(const std::string& name, std::function<std::int64_t()> get,
                              std::function<void(std::int64_t)> set) {
  state_->keep(
      name, [get = std::move(get)] { return at::full({}, get(), at::kLong); },
      [set = std::move(set)](const at::Tensor& saved) { set(saved.item<std::int64_t>()); });
}

void Checkpoints::keep_per_rank(const std::string& name, std::function<std::string()> save,
                                std::function<void(const std::vector<std::string>&)> restore) {
  state_->manager.add(detail::per_rank_state(name, state_->job->world->rank(), std::move(save),
                                             std::move(restore)));
}

bool Checkpoints::resume() { return state_->policy.resume(); }
bool Checkpoints::load_best_weights() { return state_->manager.load_best_weights(); }
void Checkpoints::wait() { state_->manager.directory.finish(); }

void Checkpoints::save_if_due() {
  if (state_->policy.save_if_due()) state_->job->exit_preempted();
}

void Checkpoints::save(std::optional<double> metric) {
  if (state_->policy.save(metric)) state_->job->exit_preempted();
}

}  // namespace xlaunch
