#include "apps/config/wizard.h"

#include <algorithm>
#include <utility>

#include "apps/common/config/config_file.h"
#include "apps/common/config/config_names.h"
#include "apps/common/hardware/tpu.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr const char* kOrigin = "your answer";

/// With no visible GPU the file is for another machine, so only the syntax is checked.
void check_gpu_list(const Settings& settings, std::size_t visible) {
  if (settings.text("hardware.gpus") == "all") return;
  const std::vector<std::string> ids = settings.list("hardware.gpus");
  for (const std::string& id : ids) {
    if (std::ranges::count(ids, id) > 1) throw UsageError(concat("GPU ", id, " is named twice"));
    if (is_gpu_uuid(id)) continue;
    const std::int64_t index = parse_integer(id).value_or(-1);
    if (index < 0) {
      throw UsageError(concat(quote(id), " is not a GPU; give all, or indices such as 0,2"));
    }
    if (visible > 0 && std::cmp_greater_equal(index, visible)) {
      throw UsageError(concat("there is no GPU ", id, "; they are numbered 0 to ", visible - 1));
    }
  }
}

/// What describes one kind of device is dropped when the device changes.
Settings without_device_details(const Settings& settings) {
  return filter_settings(settings, [](const SettingSpec& spec, const std::string&) {
    return spec.key == "hardware.device" ||
           (table_of(spec.key) != "tpu" && table_of(spec.key) != "hardware" &&
            spec.key != "xla.pjrt_plugin");
  });
}

class Wizard {
 public:
  Wizard(Prompter& prompter, Settings earlier, const Hardware& hardware,
         const Environment& environment)
      : prompter_(prompter),
        settings_(std::move(earlier)),
        hardware_(hardware),
        environment_(environment) {}

  Settings run() && {
    ask_device();
    const std::string device = settings_.text("hardware.device");
    if (device == "tpu") {
      ask_tpu_slice();
    } else {
      if (device == "cuda") ask_gpus();
      if (device == "xla") ask_plugin();
      if (device == "cpu" || device == "xla") ask("hardware.processes", "Processes on each node");
      ask_nodes();
    }
    ask_training();
    return std::move(settings_);
  }

 private:
  using Check = std::function<void(const Settings&)>;

  void ask(std::string_view key, std::string text, std::vector<Choice> choices = {},
           const Check& check = {}) {
    prompter_.ask({.text = std::move(text),
                   .default_answer = settings_.text(key),
                   .choices = std::move(choices),
                   .accept = [&](const std::string& answer) {
                     Settings proposed = settings_;
                     proposed.set(key, answer, kOrigin);
                     if (check) check(proposed);
                     settings_ = std::move(proposed);
                   }});
  }

  void ask_device() {
    const bool was_set = settings_.origin("hardware.device").has_value();
    if (!was_set) settings_.set("hardware.device", hardware_.default_device(), kOrigin);
    const std::string before = settings_.text("hardware.device");
    ask("hardware.device", "Device",
        {{"cpu", counted(hardware_.cores, "core") + " here"},
         {"cuda", counted(hardware_.gpus.size(), "NVIDIA GPU") + " here"},
         {"tpu", counted(hardware_.tpu_chips, "TPU chip") + " here"},
         {"auto", "whichever the machine has when the job starts"},
         {"xla", "any PJRT plugin (experimental)"}});
    if (settings_.text("hardware.device") != before) settings_ = without_device_details(settings_);
  }

  void ask_gpus() {
    const std::size_t visible = hardware_.gpus.size();
    const std::string before = settings_.text("hardware.gpus");
    if (visible == 1 && before == "all") return;
    ask("hardware.gpus", "GPUs to use, one process on each (all, or indices such as 0,2)", {},
        [&](const Settings& proposed) { check_gpu_list(proposed, visible); });
    if (settings_.text("hardware.gpus") != before) {
      settings_.set("hardware.processes", "auto", kOrigin);
    }
  }

  /// The file may be for another machine, so the plugin need not be here.
  void ask_plugin() {
    ask("xla.pjrt_plugin", "The plugin's file", {}, [](const Settings& proposed) {
      if (!proposed.text("xla.pjrt_plugin").empty()) return;
      throw UsageError("the device xla needs a plugin; give the path of its .so file");
    });
  }

  void ask_nodes() {
    ask("cluster.nodes", "Nodes (machines) in the job");
    if (settings_.integer("cluster.nodes") > 1) {
      ask("cluster.master_addr", "Name or address of node 0 (empty: --master-addr gives it)");
    } else if (settings_.origin("cluster.node_rank") || settings_.origin("cluster.master_addr")) {
      settings_.set("cluster.node_rank", "0", kOrigin);
      settings_.set("cluster.master_addr", "", kOrigin);
    }
  }

  int tpu_hosts(const Settings& settings) const {
    return tpu_topology(settings, environment_, hardware_.tpu_chips).hosts;
  }

  void ask_tpu_slice() {
    if (settings_.text("tpu.type").empty()) {
      // With no type, the chips of this host are the whole slice.
      const char* fallback = hardware_.tpu_chips > 0 ? "" : "v4-8";
      settings_.set("tpu.type", lookup(environment_, "TPU_ACCELERATOR_TYPE").value_or(fallback),
                    kOrigin);
    }
    ask("tpu.type", "TPU type, such as v4-32 or v5litepod-8", {},
        [this](const Settings& proposed) { tpu_hosts(proposed); });
    const int hosts = tpu_hosts(settings_);
    settings_.set("cluster.nodes", std::to_string(hosts), kOrigin);
    if (hosts == 1) {
      settings_.set("tpu.hosts", "auto", kOrigin);
      return;
    }
    ask("tpu.hosts", concat("Its ", hosts, " hosts in worker order (auto: TPU_WORKER_HOSTNAMES)"),
        {}, [&](const Settings& proposed) {
          const auto named = std::ssize(proposed.list("tpu.hosts"));
          if (proposed.text("tpu.hosts") != "auto" && named != hosts) {
            throw UsageError(concat("the slice has ", hosts, " hosts, not ", named,
                                    "; put commas between their names"));
          }
        });
  }

  void ask_training() {
    ask("training.precision", "Precision",
        {{"fp32", "full precision"},
         {"bf16", "mixed precision with fp32's range, for recent GPUs, TPUs and CPUs"},
         {"fp16", "mixed precision with loss scaling, for older GPUs"}});
    ask("training.sharding", "Sharding",
        {{"ddp", "every rank holds the whole model"},
         {"zero1", "split the optimizer's state over the ranks"},
         {"zero2", "split the gradients too"},
         {"zero3", "split the parameters too (FSDP)"},
         {"hybrid", "zero3 within each node, ddp between nodes"}});
    ask("training.accumulation_steps", "Micro-batches in each update");
  }

  Prompter& prompter_;
  Settings settings_;
  const Hardware& hardware_;
  const Environment& environment_;
};

}  // namespace

Settings detected_settings(const Hardware& hardware, const Environment& environment) {
  Settings settings;
  const auto set = [&](std::string_view key, std::string_view text) {
    settings.set(key, text, "detected");
  };
  for (const auto* key : {"hardware.processes", "cluster.nodes", "training.precision",
                          "training.sharding", "training.accumulation_steps"}) {
    set(key, settings.text(key));
  }
  set("hardware.device", hardware.default_device());
  if (hardware.default_device() == "tpu") {
    const TpuTopology topology = tpu_topology(settings, environment, hardware.tpu_chips);
    if (!topology.type.empty()) set("tpu.type", topology.type);
    set("cluster.nodes", std::to_string(topology.hosts));
  }
  return settings;
}

Settings run_wizard(Prompter& prompter, const Settings& earlier, const Hardware& hardware,
                    const Environment& environment) {
  return Wizard(prompter, earlier, hardware, environment).run();
}

}  // namespace xlaunch
