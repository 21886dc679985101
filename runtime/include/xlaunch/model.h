#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "xlaunch/tensors.h"

namespace torch::nn {
class Module;
}

namespace xlaunch {

namespace detail {
struct Job;
class ParameterSet;
}  // namespace detail

/// For one model, in place of the settings of the same names in the [ddp] table.
struct DdpOptions {
  std::optional<double> bucket_cap_mb;
  std::optional<bool> find_unused_parameters;
  std::optional<bool> static_graph;
  std::optional<bool> broadcast_buffers;
  std::optional<bool> gradient_as_bucket_view;
  std::optional<bool> init_sync;
  std::optional<std::string> compression;
};

/// The prefixes act on the file's names: one is taken off those that have it, then the other is put
/// before all.
struct LoadOptions {
  std::string strip_prefix;
  std::string add_prefix;
  /// What the file lacks keeps its present values.
  bool allow_missing = false;
  /// What the model has no place for is passed over.
  bool allow_extra = false;
};

/// `missing` has the model's names, in its order; `extra` has the file's, sorted.
struct LoadResult {
  std::vector<std::string> missing, extra;
};

struct SaveOptions {
  /// Only the parameters that require gradients, and the buffers of the modules that hold those.
  bool only_trained = false;
  /// Larger weights are split into shards with an index, as Hugging Face names them. 0 is no limit.
  std::int64_t max_shard_bytes = 0;
  /// From the model's name for a tensor to the file's.
  std::function<std::string(const std::string&)> rename;
};

/// Keeps something in force until the end of the block that holds it.
class [[nodiscard]] Scope {
 public:
  explicit Scope(std::function<void()> leave) : leave_(std::move(leave)) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { leave_(); }

 private:
  std::function<void()> leave_;
};

/// What every prepared model can do. Under zero3 and hybrid, all of it is collective.
class ModelBase {
 public:
  ModelBase(std::shared_ptr<detail::Job> job, std::shared_ptr<torch::nn::Module> module,
            const DdpOptions& options);

  /// Autocast and parameter gathering, for `model->encode(...)` and other entry points.
  Scope scope() const;
  /// Every parameter is whole, and may be read, changed or loaded. All ranks make the same changes.
  Scope whole_parameters() const;
  /// A copy of the gradient that the next update would use: whole, unscaled and the same on every
  /// rank. Undefined if no rank used the parameter. Collective.
  [[nodiscard]] at::Tensor gradient(const at::Tensor& parameter) const;
  /// Writes parameters and buffers as one safetensors file, atomically, with a tied weight once. In
  /// a folder, that is model.safetensors. Weights that are no longer finite do not replace a file
  /// that exists. Collective.
  void save(const std::filesystem::path& file) const;
  void save(const std::filesystem::path& path, const SaveOptions& options) const;
  /// Reads a safetensors file, an index of shards or a folder with either, converting types. Names
  /// and shapes must match, or it throws and changes nothing. Collective.
  void load(const std::filesystem::path& file) const;
  // NOLINTNEXTLINE(modernize-use-nodiscard): with only a prefix, the result is always empty
  LoadResult load(const std::filesystem::path& path, const LoadOptions& options) const;

 protected:
  /// Turns what autocast computed back into fp32, and copies a view of a sharded parameter.
  void hand_out(at::Tensor& output) const;
  /// Tells which batch the next loss is of.
  template <typename Argument>
  void note_input(const Argument& argument) const {
    if constexpr (std::is_same_v<Argument, at::Tensor>) note_tensor(argument);
    if constexpr (std::is_same_v<Argument, std::vector<at::Tensor>>) {
      for (const at::Tensor& tensor : argument) note_tensor(tensor);
    } else if constexpr (std::is_same_v<Argument, NamedTensors>) {
      for (const auto& [name, tensor] : argument) note_tensor(tensor);
    }
  }

 private:
  friend class Checkpoints;
  [[nodiscard]] NamedTensors tensors() const;
  void note_tensor(const at::Tensor& input) const;

  std::shared_ptr<detail::Job> job_;
  std::shared_ptr<torch::nn::Module> module_;
  std::shared_ptr<detail::ParameterSet> parameters_;
};

/// A module on its device, whose gradients `Runtime::backward` reduces. Copies share the module.
template <typename Module>
class Model : public ModelBase {
 public:
  Model(std::shared_ptr<detail::Job> job, std::shared_ptr<Module> module, const DdpOptions& options)
      : ModelBase(std::move(job), module, options), typed_(std::move(module)) {}

  /// The module's `forward`, inside `scope()`, with fp32 outputs.
  template <typename... Arguments>
  auto operator()(Arguments&&... arguments) const {
    (note_input(arguments), ...);
    const Scope entered = scope();
    if constexpr (std::is_void_v<decltype(typed_->forward(
                      std::forward<Arguments>(arguments)...))>) {
      typed_->forward(std::forward<Arguments>(arguments)...);
    } else {
      auto output = typed_->forward(std::forward<Arguments>(arguments)...);
      for_each_tensor(output, [this](at::Tensor& tensor) { hand_out(tensor); });
      return output;
    }
  }

  /// The module itself, for `model->eval()` and the like. This enters no scope.
  Module* operator->() const { return typed_.get(); }
  Module& operator*() const { return *typed_; }

 private:
  std::shared_ptr<Module> typed_;
};

}  // namespace xlaunch
