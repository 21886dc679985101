#include "runtime/device/xla/pjrt/plugin.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/device/xla/pjrt/libtpu.h"

namespace xlaunch::detail::xla {
namespace {

namespace fs = std::filesystem;

/// The first with the key-value store's try-get, which is the newest thing that we use.
constexpr int kOldestMinorVersion = 61;
/// No function that we call comes later in the table.
constexpr std::size_t kTableSizeNeeded = PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Buffer_ReadyEvent);

template <typename... Parts>
[[noreturn]] void refuse_plugin(const fs::path& file, const Parts&... parts) {
  throw UsageError(on_one_line(concat("the PJRT plugin ", file.string(), " ", parts...)));
}

void require_api_version(const fs::path& file, const PJRT_Api& api) {
  const std::string needed = concat(PJRT_API_MAJOR, ".", kOldestMinorVersion);
  if (api.struct_size < PJRT_STRUCT_SIZE(PJRT_Api, pjrt_api_version)) {
    refuse_plugin(file, "is too old to have a version; install one with API ", needed, " or later");
  }
  const int major = api.pjrt_api_version.major_version;
  const int minor = api.pjrt_api_version.minor_version;
  if (major > PJRT_API_MAJOR) {
    refuse_plugin(file, "is too new: it has API ", major, ".", minor, "; install one with API ",
                  PJRT_API_MAJOR, ".x, or a newer xlaunch");
  }
  if (major < PJRT_API_MAJOR || minor < kOldestMinorVersion) {
    refuse_plugin(file, "is too old: it has API ", major, ".", minor, "; install one with API ",
                  needed, " or later");
  }
  if (api.struct_size < kTableSizeNeeded) {
    refuse_plugin(file, "lacks functions of its API ", major, ".", minor,
                  "; install another build of it");
  }
}

/// A linker writes the table of sections last. dlopen dies of SIGBUS on a file that ends early.
bool is_cut_short(const fs::path& file) {
  Elf64_Ehdr header{};
  std::ifstream(file, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof header);
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_shoff > fs::file_size(file);
}

const PJRT_Api& open_plugin(const fs::path& file) {
  constexpr std::string_view kRemedy = "; name a plugin's shared library, such as libtpu.so";
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (status.type() == fs::file_type::not_found) refuse_plugin(file, "does not exist", kRemedy);
  if (error) refuse_plugin(file, "cannot be read (", error.message(), ")", kRemedy);
  if (fs::is_directory(status)) refuse_plugin(file, "is a folder", kRemedy);
  if (!fs::is_regular_file(status)) refuse_plugin(file, "is not a regular file", kRemedy);
  if (is_cut_short(file)) refuse_plugin(file, "is cut short; copy or install it again");

  for (const auto& [name, value] : plugin_variables(current_environment())) {
    setenv(name.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): there is no other way
  }
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) {
    std::string_view reason = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc's is per thread
    if (reason.starts_with(file.string() + ": ")) reason.remove_prefix(file.native().size() + 2);
    refuse_plugin(file, "cannot be loaded as a shared library (", reason, ")", kRemedy);
  }
  auto* get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  if (get_api == nullptr) refuse_plugin(file, "is a library without GetPjrtApi", kRemedy);
  const PJRT_Api* api = get_api();
  if (api == nullptr) refuse_plugin(file, "gave no API; install another build of it");
  return *api;
}

}  // namespace

std::string on_one_line(std::string_view text) {
  std::string line(trim(text));
  std::ranges::replace_if(line, is_control, ' ');
  return line;
}

Plugin::Plugin(fs::path file, const PJRT_Api& api) : file_(std::move(file)), api_(api) {
  require_api_version(file_, api_);
  identity_ = concat(fs::canonical(file_).string(), " ", fs::file_size(file_), " ",
                     fs::last_write_time(file_).time_since_epoch().count());
  try {
    XLAUNCH_PJRT_CALL(*this, PJRT_Plugin_Initialize);
    read_attributes();
  } catch (const std::exception& error) {
    refuse_plugin(file_, "cannot start (", error.what(),
                  "); check that this machine has its hardware, and that nothing else holds it");
  }
}

void Plugin::read_attributes() {
  const auto listed = XLAUNCH_PJRT_CALL(*this, PJRT_Plugin_Attributes);
  for (const PJRT_NamedValue& attribute : std::span(listed.attributes, listed.num_attributes)) {
    if (attribute.type != PJRT_NamedValue_kInt64List) continue;
    const std::string_view name(attribute.name, attribute.name_size);
    const std::span numbers(attribute.int64_array_value, attribute.value_size);
    if (name == "stablehlo_minimum_version") oldest_stablehlo_ = {numbers.begin(), numbers.end()};
    if (name == "stablehlo_current_version") newest_stablehlo_ = {numbers.begin(), numbers.end()};
  }
}

std::string Plugin::versions() const {
  std::string text = concat("PJRT API ", api_.pjrt_api_version.major_version, ".",
                            api_.pjrt_api_version.minor_version);
  if (newest_stablehlo_.empty()) return text;
  const std::string from = oldest_stablehlo_.empty() ? "up" : join(oldest_stablehlo_, ".");
  return concat(text, ", StableHLO ", from, " to ", join(newest_stablehlo_, "."));
}

// Both attributes are optional. A plugin without them gives its verdict when it compiles.
void Plugin::require_stablehlo(const std::array<std::int64_t, 3>& version) const {
  const std::vector<std::int64_t> written(version.begin(), version.end());
  if (!newest_stablehlo_.empty() && newest_stablehlo_ < written) {
    refuse_plugin(file_, "is too old: it reads StableHLO up to ", join(newest_stablehlo_, "."),
                  ", and xlaunch writes ", join(written, "."), "; install a newer plugin");
  }
  if (oldest_stablehlo_ > written) {
    refuse_plugin(file_, "is too new: it reads StableHLO from ", join(oldest_stablehlo_, "."),
                  ", and xlaunch writes ", join(written, "."),
                  "; install an older plugin, or a newer xlaunch");
  }
}

PJRT_Error_Code Plugin::code_of(const PJRT_Error* error) const {
  auto args =
      XLAUNCH_PJRT_ARGS(PJRT_Error_GetCode, .error = error, .code = PJRT_Error_Code_UNKNOWN);
  discard(api_.PJRT_Error_GetCode(&args));
  return args.code;
}

void Plugin::discard(PJRT_Error* error) const noexcept {
  if (error == nullptr) return;
  auto args = XLAUNCH_PJRT_ARGS(PJRT_Error_Destroy, .error = error);
  api_.PJRT_Error_Destroy(&args);
}

std::exception_ptr Plugin::to_exception(PJRT_Error* error) const {
  auto args = XLAUNCH_PJRT_ARGS(PJRT_Error_Message, .error = error);
  api_.PJRT_Error_Message(&args);
  const std::string message(trim({args.message, args.message_size}));
  const PJRT_Error_Code code = code_of(error);
  discard(error);
  if (code == PJRT_Error_Code_RESOURCE_EXHAUSTED) {
    return std::make_exception_ptr(
        c10::OutOfMemoryError("the XLA device is out of memory: " + message));
  }
  return std::make_exception_ptr(std::runtime_error("XLA: " + message));
}

std::shared_ptr<Plugin> load_plugin(const fs::path& file,
                                    const std::array<std::int64_t, 3>& stablehlo_version) {
  static std::mutex mutex;
  // By their table, since several paths may lead to one library. It outlives every client.
  static auto& loaded = *new std::map<const PJRT_Api*, std::shared_ptr<Plugin>>;
  const std::scoped_lock lock(mutex);

  if (file.empty()) throw UsageError("the PJRT plugin's path is empty; name its shared library");
  // Given a bare name, dlopen would search the library path.
  const fs::path path = fs::absolute(file);
  const PJRT_Api& api = open_plugin(path);
  std::shared_ptr<Plugin>& plugin = loaded[&api];
  if (!plugin) {
    plugin = std::make_shared<Plugin>(path, api);
    watch_exit_and_fork();
  }
  plugin->require_stablehlo(stablehlo_version);
  return plugin;
}

}  // namespace xlaunch::detail::xla
