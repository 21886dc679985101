// Link xlaunch::exported for this header.
#pragma once

#include <torch/nn/module.h>

#include <filesystem>

#include "xlaunch/detail/module_pointer.h"
#include "xlaunch/tensors.h"

namespace xlaunch {

namespace detail::exported {
struct Loaded;

/// One module of the Python model. It holds tensors and a mode, and computes nothing.
struct Part : torch::nn::Module, NonPersistentBuffers {  // NOLINT(misc-multiple-inheritance)
  using Module::Module;
};
}  // namespace detail::exported

struct ExportedOptions {
  /// Blocks that keep no activations, and run again in the backward pass. Each is a Python class,
  /// as "GPT2Block", or a module's name, in which `*` stands for one part: "transformer.h.*".
  std::vector<std::string> recompute;
  /// Beside "aten", the namespaces of operators that the program has registered, as "torchvision".
  std::vector<std::string> operator_namespaces;
};

/// A model that Python's `torch.export.save` wrote. Its parameters, buffers and submodules have
/// their Python names. The parameters are mapped from the file until it is prepared or first run,
/// so the file may not change before then.
class Exported : public detail::exported::Part {
 public:
  /// What the Python model returned, flattened. A None is an undefined tensor.
  class Outputs {
   public:
    [[nodiscard]] const at::Tensor& operator[](std::size_t position) const;
    [[nodiscard]] const at::Tensor& operator[](std::string_view name) const;
    [[nodiscard]] std::size_t size() const { return tensors_.size(); }
    /// For `backward`, if the first output is a mean over items of which samples have different
    /// numbers, as a cross-entropy that ignores padding is: how many it had. Waits for a GPU.
    [[nodiscard]] std::optional<double> loss_count() const;
    std::vector<at::Tensor>& tensors() { return tensors_; }

   private:
    friend class Exported;
    std::shared_ptr<const std::vector<std::string>> names_;
    std::vector<at::Tensor> tensors_;
    std::vector<std::pair<at::Tensor, at::Tensor>> loss_terms_;
  };

  explicit Exported(const std::filesystem::path& file, const ExportedOptions& options = {});
  Exported(const Exported&) = delete;
  Exported& operator=(const Exported&) = delete;
  ~Exported() override;

  /// In the order of `input_names()`.
  Outputs forward(const std::vector<at::Tensor>& inputs);
  template <std::convertible_to<at::Tensor>... Tensors>
  Outputs forward(const Tensors&... inputs) {
    return forward(std::vector<at::Tensor>{inputs...});
  }
  Outputs forward(const NamedTensors& inputs);

  /// The tensors among the arguments that it was exported with. The others are constants now.
  [[nodiscard]] const std::vector<std::string>& input_names() const;
  [[nodiscard]] const std::vector<std::string>& output_names() const;
  /// As in Python, and unlike libtorch's, this lists a tied weight once.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  [[nodiscard]] std::vector<at::Tensor> parameters(bool recurse = true) const;

 private:
  std::unique_ptr<detail::exported::Loaded> loaded_;
};

}  // namespace xlaunch
