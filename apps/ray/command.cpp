#include "apps/common/commands/commands.h"

#include <iostream>

#include "apps/common/process/program.h"
#include "apps/ray/driver_zip.h"
#include "apps/ray/plan.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// The first line keeps a user's ray.py or json.py in the working folder from being imported.
constexpr const char* kStartDriver = R"(import sys; sys.path[:] = filter(None, sys.path)
import importlib.util, runpy
if sys.version_info < (3, 10) or not importlib.util.find_spec("ray"):
    sys.stderr.write("xlaunch: %s is not a Python 3.10 or later with Ray; activate the "
                     "environment of your Ray cluster, or set PYTHON_EXEC\n" % sys.executable)
    sys.exit(2)
sys.path.insert(0, sys.argv.pop(1))
runpy.run_module("xlaunch_ray", run_name="__main__")
)";

/// The path of a file that outlives exec, and vanishes with this process.
std::string file_in_memory(std::string_view bytes) {
  return concat("/proc/self/fd/",
                checked(dup(memory_file(bytes).get()), "cannot hand the job to the Ray driver"));
}

/// Exec, so that however this process dies, Ray sees its driver go and releases the job.
[[noreturn]] void become_driver(const std::string& plan, const Environment& environment) {
  const std::string python = find_executable(python_interpreter(environment), environment);
  execl(python.c_str(), python.c_str(), "-c", kStartDriver,
        file_in_memory(ray_driver_zip()).c_str(), file_in_memory(plan).c_str(), nullptr);
  throw ProgramError(python, errno);
}

/// A Ray cluster may itself run under srun or mpirun, whose tasks say nothing about this job.
Environment without_allocation(Environment environment) {
  std::erase_if(environment, [](const auto& variable) {
    const std::string& name = variable.first;
    return name.starts_with("SLURM_") || name.starts_with("OMPI_") || name.starts_with("PMI_") ||
           name.starts_with("MPI_LOCAL");
  });
  return environment;
}

}  // namespace

int ray_command(const std::vector<std::string>& arguments) {
  const Environment environment = without_allocation(current_environment());
  const RayOptions options = read_ray_options(arguments, environment);
  if (options.line.has("help")) {
    std::cout << ray_help();
    return 0;
  }
  const RayPlan plan = make_ray_plan(options, read_run_options(options.line, environment).settings,
                                     own_executable(), working_folder());
  for (const std::string& note : plan.notes) std::cerr << "xlaunch: " << note << '\n';
  if (!options.line.has("dry-run")) become_driver(plan.json, environment);
  std::cout << plan.json;
  return 0;
}

}  // namespace xlaunch
