#include "xlaunch/checkpoints.h"

#include <ATen/ops/full.h>

#include "lib/base/crc32c.h"
#include "lib/base/text.h"
#include "runtime/checkpoint/manager.h"
#include "runtime/checkpoint/tensor_types.h"
#include "runtime/optim/prepared_optimizer.h"
#include "runtime/tensor/memory_order.h"
#include "runtime/torch_compat/optimizer_state.h"

namespace xlaunch {
namespace {

using detail::Snapshot;
using detail::Stored;

/// A GPU's values are left out, as reading them would hold training up.
double checksum(const at::Tensor& value) {
  if (!value.defined() || !value.is_cpu() || value.layout() != at::kStrided) return -1;
  const at::Tensor dense = value.detach().contiguous();
  return crc32c(dense.const_data_ptr(), dense.nbytes());
}

/// Rank 0's value, as a tensor.
void keep_value(detail::Keeper& keeper, const std::string& own_name,
                const std::function<at::Tensor()>& get,
                const std::function<void(const at::Tensor&)>& set) {
  const std::string name = "value/" + own_name;
  const auto save = [name, own_name, get, &keeper](Snapshot& snapshot) {
    const at::Tensor value = get();
    if (!keeper.job->world->agree("the saving of " + name, {checksum(value)}).same(0)) {
      keeper.job->warn_once(
          concat(quote(own_name),
                 " differs between the ranks, and a resumed run gives them all rank "
                 "0's; if that is not meant, use keep_per_rank"));
    }
    if (keeper.job->world->rank() != 0 || !value.defined()) return;
    snapshot.add_own(name, value);
    if (!value.is_cpu()) snapshot.manifest.state[name] = "on the device";
  };
  const auto load = [name, set, device = keeper.job->device](const Stored& stored) {
    const at::Tensor value = stored.has(name) ? stored.whole(name) : at::Tensor();
    set(value.defined() && stored.manifest().state.contains(name) ? value.to(device) : value);
  };
  keeper.add({name, save, nullptr, load});
}

}  // namespace

Checkpoints::Checkpoints(const std::shared_ptr<detail::Job>& job,
                         const std::filesystem::path& folder, const CheckpointOptions& options)
    : keeper_(std::make_unique<detail::Keeper>(job, folder, options)) {}

Checkpoints::Checkpoints(Checkpoints&& other) noexcept = default;

Checkpoints::~Checkpoints() noexcept(false) {
  if (keeper_ && std::uncaught_exceptions() == 0) wait();
}

void Checkpoints::add(const ModelBase& model) {
  const auto tensors = [model] { return model.tensors(); };
  keeper_->add(model_part(*keeper_->job, keeper_->next_name("model"), tensors));
  keeper_->models.emplace_back(tensors);
}

void Checkpoints::add(const Optimizer& optimizer) {
  keeper_->add(optimizer_part(
      keeper_->next_name("optimizer"), optimizer.updater_,
      [&saved = keeper_->model_tensors](const at::Tensor& tensor) {
        return saved.contains(tensor.unsafeGetTensorImpl());
      },
      keeper_->options.take_new_rates));
  keeper_->accumulations.push_back(&optimizer.updater_->accumulation);
}

void Checkpoints::add(const LoaderBase& loader) {
  keeper_->add(loader_part(keeper_->next_name("loader"), loader.feed_,
                           [&keeper = *keeper_] { return keeper.count_parts("per_rank/") > 0; }));
  keeper_->loaders.insert(loader.feed_.get());
}

void Checkpoints::add(const PlateauScheduler& scheduler) {
  keeper_->add(detail::plateau_part(keeper_->next_name("plateau"), *scheduler.scheduler_));
}

void Checkpoints::add(torch::optim::LRScheduler& scheduler) {
  const std::string name = keeper_->next_name("scheduler");
  unsigned& steps = detail::steps_of(scheduler);
  keeper_->add({name, [name, &steps](Snapshot& snapshot) { snapshot.manifest.state[name] = steps; },
                nullptr,
                [name, &steps](const Stored& stored) {
                  steps = stored.manifest().state.at(name).get<unsigned>();
                }});
}

void Checkpoints::keep(const std::string& name, at::Tensor& tensor) {
  keep_value(
      *keeper_, name, [&tensor] { return tensor; },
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
  keep_value(
      *keeper_, name, [&text] { return detail::bytes_tensor(text); },
      [&text](const at::Tensor& saved) { text = detail::tensor_bytes(saved); });
}

void Checkpoints::keep_number(const std::string& name, std::function<double()> get,
                              std::function<void(double)> set) {
  keep_value(
      *keeper_, name, [get = std::move(get)] { return at::full({}, get(), at::kDouble); },
      [set = std::move(set)](const at::Tensor& saved) { set(saved.item<double>()); });
}

void Checkpoints::keep_number(const std::string& name, std::function<std::int64_t()> get,
                              std::function<void(std::int64_t)> set) {
  keep_value(
      *keeper_, name, [get = std::move(get)] { return at::full({}, get(), at::kLong); },
      [set = std::move(set)](const at::Tensor& saved) { set(saved.item<std::int64_t>()); });
}

void Checkpoints::keep_per_rank(const std::string& name, std::function<std::string()> save,
                                std::function<void(const std::vector<std::string>&)> restore) {
  const std::string part = "per_rank/" + name;
  const auto save_own = [own = concat(part, '/', keeper_->job->world->rank()),
                         save = std::move(save)](Snapshot& snapshot) {
    snapshot.add_own(own, detail::bytes_tensor(save()));
  };
  const auto load = [part, restore = std::move(restore)](const Stored& stored) {
    std::vector<std::string> by_rank;
    while (std::ssize(by_rank) < stored.manifest().world_size)
      by_rank.push_back(detail::tensor_bytes(stored.whole(concat(part, '/', by_rank.size()))));
    restore(by_rank);
  };
  keeper_->add({part, save_own, nullptr, load});
}

bool Checkpoints::resume() { return keeper_->resume(); }
bool Checkpoints::load_best_weights() { return keeper_->load_best_weights(); }
void Checkpoints::save_if_due() { keeper_->save_if_due(); }
void Checkpoints::wait() { keeper_->shelf.finish(); }

void Checkpoints::save(std::optional<double> metric) { keeper_->save(metric); }

}  // namespace xlaunch
