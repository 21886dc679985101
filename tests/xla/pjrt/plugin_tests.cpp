#include <dlfcn.h>

#include "runtime/device/xla/pjrt/libtpu.h"
#include "tests/xla/pjrt/support.h"

namespace xlaunch::detail::xla::test {
namespace {

std::string load_refusal(const fs::path& file) {
  return refusal([&] { load_plugin(file, kVersion); });
}

std::string mock_refusal(const char* name, const char* value) {
  const Variable set(name, value);
  return refusal([] { client_of(mock_plugin()); });
}

TEST_SUITE_BEGIN("plugin");

TEST_CASE("a file that is no plugin is refused") {
  CHECK_HAS(load_refusal("missing.so"), "/missing.so does not exist");
  CHECK_HAS(load_refusal(""), "path is empty");
  CHECK_HAS(load_refusal(fs::current_path()), "is a folder");
  CHECK_HAS(load_refusal("/dev/null"), "is not a regular file");
  CHECK_HAS(load_refusal(write_file("notes.so", std::string(100, 'x'))),
            "cannot be loaded as a shared library (invalid ELF header)");
  Dl_info libc{};
  REQUIRE(dladdr(dlsym(RTLD_NEXT, "puts"), &libc) != 0);
  CHECK_HAS(load_refusal(libc.dli_fname), "without GetPjrtApi");
}

TEST_CASE("a plugin that was cut short is refused") {
  fs::copy_file(mock_plugin(), "cut.so");
  fs::resize_file("cut.so", 5000);
  CHECK_HAS(load_refusal("cut.so"), "is cut short");
}

TEST_CASE("a bare name is a file in the working folder, and a library is initialized once") {
  CHECK_HAS(load_refusal("libc.so.6"), "does not exist");
  fs::create_symlink(mock_plugin(), "here.so");
  CHECK(load_plugin("here.so", kVersion) == load_plugin(mock_plugin(), kVersion));
}

TEST_CASE("versions are checked") {
  CHECK_HAS(mock_refusal("MOCK_PJRT_API_VERSION", "0.60"), "too old: it has API 0.60");
  CHECK_HAS(mock_refusal("MOCK_PJRT_API_VERSION", "1.0"), "too new: it has API 1.0");
  CHECK(mock_refusal("MOCK_PJRT_API_VERSION", "0.61") == "nothing was refused");
  CHECK(mock_refusal("MOCK_PJRT_API_VERSION", "0.200") == "nothing was refused");
  CHECK_HAS(mock_refusal("MOCK_PJRT_API_SIZE", "16"), "too old to have a version");
  CHECK_HAS(mock_refusal("MOCK_PJRT_API_SIZE", "200"), "lacks functions");
  CHECK_HAS(mock_refusal("MOCK_PJRT_STABLEHLO_CURRENT", "0.20.0"),
            "too old: it reads StableHLO up to 0.20.0");
  CHECK_HAS(mock_refusal("MOCK_PJRT_STABLEHLO_MINIMUM", "1.0.1"),
            "too new: it reads StableHLO from 1.0.1");
  CHECK(mock_refusal("MOCK_PJRT_STABLEHLO_CURRENT", "1.0.0") == "nothing was refused");
  CHECK(mock_refusal("MOCK_PJRT_STABLEHLO_MINIMUM", "1.0.0") == "nothing was refused");
}

TEST_CASE("a plugin without usable devices is refused") {
  CHECK_HAS(mock_refusal("MOCK_PJRT_BROKEN", "create"), "the mock has no hardware");
  CHECK_HAS(mock_refusal("MOCK_PJRT_BROKEN", "devices"), "finds no device");
  CHECK_HAS(mock_refusal("MOCK_PJRT_TPU", "v2"), "TPU v2 is not supported");
  CHECK_HAS(mock_refusal("MOCK_PJRT_TPU", "v3"), "TPU v3 is not supported");
  const Variable not_yet_loaded("MOCK_PJRT_API_VERSION", "0.70");
  CHECK_HAS(mock_refusal("MOCK_PJRT_BROKEN", "initialize"), "the mock is in use");
}

TEST_CASE("a TPU is described on one line") {
  const Variable tpu("MOCK_PJRT_TPU", "v5 lite");
  const auto client = client_of(mock_plugin());
  REQUIRE(client->devices().size() == 1);
  CHECK(client->devices()[0].kind == "TPU v5 lite");
  CHECK_HAS(client->describe(), "(tpu, mock TPU v5 lite for tests, PJRT API 0.");
}

TEST_CASE("the store's own error reaches the user") {
  const Variable exchange("MOCK_PJRT_EXCHANGE", "1");
  const KeyValueStore broken{
      .put = [](auto&, auto&) { throw std::runtime_error("rank 0 is gone"); },
      .get = [](auto&, auto) { return std::nullopt; }};
  CHECK_HAS(refusal([&] { client_of(mock_plugin(), broken); }), "rank 0 is gone");
  CHECK_HAS(refusal([&] { client_of(mock_plugin()); }), "no key-value store");
}

// The files named libtpu.so here are empty, and are never loaded.
TEST_CASE("libtpu is looked for in torch_xla's order") {
  const fs::path python = write_file("usr/bin/python3.12");
  fs::create_symlink(python, "usr/bin/python3");
  Environment environment{{"PATH", "/nowhere::" + python.parent_path().string()},
                          {"HOME", fs::absolute("home")},
                          {"PYTHONPATH", fs::absolute("extra")},
                          {"LD_LIBRARY_PATH", fs::absolute("libraries")}};
  write_file("home/.local/lib/python3.1/site-packages/libtpu/libtpu.so");  // another Python's
  for (const char* better :
       {"libraries/libtpu.so", "usr/lib/python3.12/site-packages/libtpu/libtpu.so",
        "usr/local/lib/python3.12/dist-packages/libtpu/libtpu.so",
        "home/.local/lib/python3.12/site-packages/libtpu/libtpu.so", "extra/libtpu/libtpu.so",
        "usr/lib/python3.12/site-packages/torch_xla/lib/libtpu.so"}) {
    const fs::path file = write_file(better);
    CHECK(find_libtpu(environment) == file);
  }
  for (const char* variable : {"PTXLA_TPU_LIBRARY_PATH", "TPU_LIBRARY_PATH"}) {
    environment[variable] = concat(variable, ".so");
    CHECK_HAS(refusal([&] { find_libtpu(environment); }), "which does not exist");
    write_file(environment[variable]);
    CHECK(find_libtpu(environment) == environment[variable]);
  }
}

TEST_CASE("a virtual environment hides the system's libtpu, unless it says otherwise") {
  const fs::path system = write_file("base/lib/python3.11/site-packages/libtpu/libtpu.so");
  fs::create_directories("venv/bin");
  fs::create_symlink(write_file("base/bin/python3.11"), "venv/bin/python3");
  const Environment environment{{"PATH", fs::absolute("venv/bin")}};
  write_file("venv/pyvenv.cfg", "home = x\ninclude-system-site-packages = false\n");
  if (!fs::exists("/lib/libtpu.so")) {
    CHECK_HAS(refusal([&] { find_libtpu(environment); }), "pip install libtpu");
  }
  write_file("venv/pyvenv.cfg", "include-system-site-packages = true\n");
  CHECK(find_libtpu(environment) == system);
  const fs::path own = write_file("venv/lib/python3.11/site-packages/libtpu/libtpu.so");
  CHECK(find_libtpu(environment) == own);
}

TEST_CASE("a plugin's variables leave the user's alone") {
  write_file("pci/0/vendor", "0x8086\n");
  CHECK(plugin_variables({{"LIBTPU_INIT_ARGS", "--a=1"}, {"TF_CPP_MIN_LOG_LEVEL", "0"}}, "pci") ==
        Environment{{"GRPC_VERBOSITY", "ERROR"},
                    {"LIBTPU_INIT_ARGS", "--a=1 --xla_tpu_use_enhanced_launch_barrier=false"},
                    {"TPU_SKIP_MDS_QUERY", "1"}});
  write_file("pci/1/vendor", "0x1ae0\n");
  CHECK(plugin_variables({{"LIBTPU_INIT_ARGS", "--xla_tpu_use_enhanced_launch_barrier"}}, "pci") ==
        Environment{{"GRPC_VERBOSITY", "ERROR"}, {"TF_CPP_MIN_LOG_LEVEL", "1"}});
}

TEST_SUITE_END();

}  // namespace
}  // namespace xlaunch::detail::xla::test
