#pragma once

#include <unistd.h>

#include <filesystem>
#include <set>

#include "tests/runtime/support/support.h"

namespace fs = std::filesystem;

/// A folder that all ranks share, and that goes with the test.
struct Scratch {
  Scratch() {
    static int made = 0;
    path = runtime->broadcast("checkpoints-" + std::to_string(getpid()) + '-' +
                              std::to_string(made++));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (std::uncaught_exceptions() > 0) return;
    runtime->barrier();
    if (runtime->is_main()) fs::remove_all(path);
  }
  [[nodiscard]] std::set<int> steps() const {
    std::set<int> found;
    for (const auto& entry : fs::directory_iterator(path)) {
      const std::string name = entry.path().filename();
      if (name.starts_with("step-")) found.insert(std::stoi(name.substr(5)));
    }
    return found;
  }

  std::unique_ptr<xlaunch::Runtime> runtime = start();
  fs::path path;
};
