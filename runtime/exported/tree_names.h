#pragma once

#include "lib/base/json.h"

namespace xlaunch::detail::exported {

/// A name for each leaf of what the Python model took and returned. The names of nested
/// containers are joined as torch.export joins them: batch["image"] is "batch_image".
struct TreeNames {
  explicit TreeNames(const json::Value& graph_module);

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// The arguments as a Python dictionary, cut at each leaf: `{"x": `, `, "y": [` and `,]}`.
  std::vector<std::string> input_layout{"{"};
};

}  // namespace xlaunch::detail::exported
