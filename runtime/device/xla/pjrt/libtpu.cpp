#include "runtime/device/xla/pjrt/libtpu.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::detail::xla {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<fs::path>;

Folders listed_folders(const Environment& environment, std::string_view variable) {
  auto folders = split(lookup(environment, variable).value_or(""), ':');
  std::erase(folders, "");
  return {folders.begin(), folders.end()};
}

/// Sorted. None, if it cannot be read.
Folders entries_of(const fs::path& folder) {
  std::error_code ignored;
  Folders entries(fs::directory_iterator(folder, ignored), fs::directory_iterator());
  std::ranges::sort(entries);
  return entries;
}

std::optional<fs::path> first_file(const Folders& folders, const fs::path& name) {
  for (const fs::path& folder : folders) {
    std::error_code ignored;
    if (fs::is_regular_file(folder / name, ignored)) return folder / name;
  }
  return std::nullopt;
}

bool sees_system_packages(const fs::path& pyvenv_cfg) {
  std::ifstream file(pyvenv_cfg);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("include-system-site-packages")) return to_lower(line).ends_with("true");
  }
  return true;
}

/// The sys.path of the Python on PATH, worked out without running it.
Folders python_path(const Environment& environment) {
  Folders folders = listed_folders(environment, "PYTHONPATH");
  const auto python = first_file(listed_folders(environment, "PATH"), "python3");
  if (!python) return folders;
  const fs::path real = fs::canonical(*python);
  // Such as python3.12, unless it is a copy.
  const std::string version = real.filename().string() + '/';
  const auto add_packages = [&](const fs::path& prefix) {
    for (const fs::path& library : entries_of(prefix / "lib")) {
      const std::string name = library.filename().string() + '/';
      if (version.starts_with("python3.") ? name != version : !name.starts_with("python3."))
        continue;
      folders.push_back(library / "site-packages");
      folders.push_back(library / "dist-packages");
    }
  };

  const fs::path venv = python->parent_path().parent_path();
  if (access((venv / "pyvenv.cfg").c_str(), F_OK) == 0) {
    add_packages(venv);
    if (!sees_system_packages(venv / "pyvenv.cfg")) return folders;
  }
  const auto home = lookup(environment, "HOME");
  if (home && !lookup(environment, "PYTHONNOUSERSITE")) add_packages(fs::path(*home) / ".local");
  const fs::path prefix = real.parent_path().parent_path();
  add_packages(prefix / "local");
  add_packages(prefix);
  return folders;
}

bool has_google_device(const fs::path& pci_devices) {
  return std::ranges::any_of(entries_of(pci_devices), [](const fs::path& device) {
    std::string vendor;
    std::ifstream(device / "vendor") >> vendor;
    return vendor == "0x1ae0";
  });
}

}  // namespace

fs::path find_libtpu(const Environment& environment) {
  // torch_xla sets the second to what it has found, which its children inherit.
  for (const std::string_view variable : {"TPU_LIBRARY_PATH", "PTXLA_TPU_LIBRARY_PATH"}) {
    const auto path = lookup(environment, variable);
    if (!path) continue;
    if (access(path->c_str(), F_OK) == 0) return *path;
    throw UsageError(
        concat(variable, " is ", quote(*path),
               ", which does not exist; set it to the path of libtpu.so, or unset it"));
  }
  const Folders packages = python_path(environment);
  if (const auto bundled = first_file(packages, "torch_xla/lib/libtpu.so")) return *bundled;
  if (const auto package = first_file(packages, "libtpu/libtpu.so")) return *package;
  Folders libraries = listed_folders(environment, "LD_LIBRARY_PATH");
  libraries.insert(libraries.end(), {"/usr/local/lib", "/lib", "/usr/lib"});
  if (const auto library = first_file(libraries, "libtpu.so")) return *library;
  throw UsageError(
      "libtpu, the TPU's PJRT plugin, was not found; run `pip install libtpu` with the python3 on "
      "PATH, or set TPU_LIBRARY_PATH to the path of libtpu.so");
}

Environment plugin_variables(const Environment& environment, const fs::path& pci_devices) {
  // These hide what is only information, as in torch_xla and JAX.
  Environment variables{{"TF_CPP_MIN_LOG_LEVEL", "1"}, {"GRPC_VERBOSITY", "ERROR"}};
  // Outside Google's cloud, libtpu would wait for a metadata service before it finds no TPU.
  if (!has_google_device(pci_devices)) variables["TPU_SKIP_MDS_QUERY"] = "1";
  std::erase_if(variables, [&](const auto& entry) { return environment.contains(entry.first); });

  // torch_xla, which also runs one process a chip with a launch id of 0, hangs with this barrier.
  constexpr std::string_view kBarrier = "xla_tpu_use_enhanced_launch_barrier";
  const std::string flags = lookup(environment, "LIBTPU_INIT_ARGS").value_or("");
  if (flags.find(kBarrier) == std::string::npos) {
    variables["LIBTPU_INIT_ARGS"] = trim(concat(flags, " --", kBarrier, "=false"));
  }
  return variables;
}

}  // namespace xlaunch::detail::xla
