#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/exported/archive.h"

namespace xlaunch::detail::exported {

/// The parameters, buffers and constants of an archive, by their Python names.
class Payloads {
 public:
  Payloads(const Archive& archive, const std::string& model);

  struct Tensor {
    at::Tensor values;   // in host memory; names that are tied give the same tensor
    std::string device;  // the type of the one that it was exported from
  };
  /// Only parameters stay mapped from the file. Throws Unsupported for what is pickled.
  Tensor read(const std::string& name, bool is_parameter);

 private:
  const Archive& archive_;
  std::map<std::string, json::Value> indexes_;    // by folder
  std::map<std::string, c10::Storage> storages_;  // by record
  std::map<std::string, at::Tensor> tensors_;     // by record and view
};

}  // namespace xlaunch::detail::exported
