#include <doctest/doctest.h>

#include <sstream>

#include "apps/config/wizard.h"

// What the black-box tests cannot set up: a machine with TPU chips.
namespace xlaunch {
namespace {

TEST_CASE("TPU chips are the default device, unless there is a GPU") {
  Hardware hardware{.tpu_chips = 4};
  const Settings slice = detected_settings(hardware, {{"TPU_ACCELERATOR_TYPE", "v4-32"}});
  CHECK(slice.text("hardware.device") == "tpu");
  CHECK(slice.text("tpu.type") == "v4-32");
  CHECK(slice.integer("cluster.nodes") == 4);

  hardware.gpus = {{"0", "GPU"}};
  CHECK(detected_settings(hardware, {}).text("hardware.device") == "cuda");
}

TEST_CASE("default answers on a TPU host of unknown type describe that one host") {
  std::istringstream answers(std::string(5, '\n'));
  std::ostringstream screen;
  const Settings settings = run_wizard(*line_prompter(answers, screen), {}, {.tpu_chips = 8}, {});
  CHECK(screen.str().find("8 TPU chips here") != std::string::npos);
  CHECK(settings.text("hardware.device") == "tpu");
  CHECK(settings.text("tpu.type").empty());
  CHECK(settings.integer("cluster.nodes") == 1);
}

}  // namespace
}  // namespace xlaunch
