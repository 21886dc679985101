#include "runtime/device/xla/execution/compiler.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "lib/base/crc32c.h"
#include "lib/base/text.h"
#include "runtime/device/xla/execution/reporter.h"
#include "runtime/device/xla/stablehlo/serialize.h"

namespace xlaunch::detail::xla {
namespace {

constexpr std::size_t kMostExecutables = 512;
/// A smaller program compiles too quickly to be worth a line.
constexpr std::size_t kAnnouncedOperations = 200;

}  // namespace

std::size_t Compiler::KeyHash::operator()(const std::vector<std::int64_t>& key) const {
  return crc32c(key.data(), key.size() * sizeof(std::int64_t));
}

Compiler::Compiler(const std::shared_ptr<Client>& client, const std::filesystem::path& cache_folder)
    : client_(client), disk_(client, cache_folder, [](const std::string& message) {
        Reporter::instance().warn("cache", message);
      }) {}

const Compiler::Compiled& Compiler::compiled(const Program& program, const Placement& placement,
                                             StatusPage& status) {
  if (const auto found = entries_.find(program.key); found != entries_.end()) {
    found->second.last_use = ++uses_;
    return found->second;
  }
  if (const auto warning = recompiles_.note(program))
    Reporter::instance().warn("recompiling", *warning);
  if (entries_.size() == kMostExecutables) {
    entries_.erase(std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  status.begin_compiling();
  const auto end = c10::make_scope_exit([&] { status.end_compiling(); });
  Compiled made{load_or_compile(program, placement), program.donations, ++uses_};
  return entries_.emplace(program.key, std::move(made)).first->second;
}

std::shared_ptr<Executable> Compiler::load_or_compile(const Program& program,
                                                      const Placement& placement) {
  Reporter& reporter = Reporter::instance();
  const std::string stablehlo = serialize(program);
  if (auto saved = disk_.find(stablehlo, placement)) {
    reporter.count([](Statistics& counts) { ++counts.programs_loaded; });
    return saved;
  }
  if (program.nodes.size() >= kAnnouncedOperations)
    reporter.progress(concat("compiling an XLA program of ", program.nodes.size(), " operations"));
  const auto start = std::chrono::steady_clock::now();
  auto executable = client_->compile(stablehlo, placement);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  reporter.count([&](Statistics& counts) {
    ++counts.programs_compiled;
    counts.compile_seconds += time.count();
  });
  disk_.keep(stablehlo, placement, *executable);
  return executable;
}

}  // namespace xlaunch::detail::xla
