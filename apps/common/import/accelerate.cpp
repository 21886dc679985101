#include "apps/common/import/accelerate.h"

#include <algorithm>
#include <cctype>

#include "apps/common/hardware/hardware.h"
#include "apps/common/import/sharding.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

bool is_host(std::string_view text) {
  return std::ranges::all_of(text, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view(".-_:[]%").find(c) != std::string_view::npos;
  });
}

class Importer {
 public:
  Importer(std::vector<Field> fields, fs::path file)
      : file_(std::move(file)), source_(std::move(fields), conversion_) {}

  Conversion convert() && {
    const auto compute_environment = source_.take("compute_environment");
    if (compute_environment && to_lower(compute_environment->text) != "local_machine") {
      conversion_.refuse(*compute_environment, "only a LOCAL_MACHINE config can be converted");
      return std::move(conversion_);
    }
    if (const auto type = source_.take("distributed_type")) {
      type_ = *type;
      kind_ = accelerate_kind(type_);
    }

    convert_device();
    if (!conversion_.refusals.empty()) return std::move(conversion_);  // the rest depends on it
    convert_processes();
    convert_master();
    convert_gpus();
    convert_precision();
    if (kind_ == "fsdp") convert_fsdp(source_, type_, world_size_, conversion_);
    if (kind_ == "deepspeed") convert_deepspeed(source_, type_, file_, conversion_);
    if (kind_ == "xla") refuse_tpu_extras();
    skip_harmless_keys();
    source_.refuse_rest("remove it if the run can do without");
    return std::move(conversion_);
  }

 private:
  void convert_device() {
    const auto use_cpu = source_.take("use_cpu");
    const bool on_cpu = conversion_.is_on(use_cpu);
    if (use_cpu && on_cpu && (kind_ == "multi_gpu" || kind_ == "xla")) {
      conversion_.refuse(*use_cpu, concat("distributed_type is ", type_.text, "; change one"));
    } else if (kind_ == "multi_cpu" || (kind_ == "no" && on_cpu)) {
      conversion_.set("hardware.device", "cpu", type_);
    } else if (kind_ == "multi_gpu" || kind_ == "fsdp" || kind_ == "deepspeed") {
      conversion_.set("hardware.device", on_cpu ? "cpu" : "cuda", type_);
    } else if (kind_ == "xla") {
      conversion_.set("hardware.device", "tpu", type_);
    } else if (kind_ != "no" && !kind_.empty()) {
      conversion_.refuse(type_, "xlaunch has NO, MULTI_CPU, MULTI_GPU, FSDP, DEEPSPEED and XLA");
    }
  }

  void convert_processes() {
    const auto machines = source_.take("num_machines");
    const auto processes = source_.take("num_processes");
    const auto nodes = machines ? conversion_.integer(*machines, 1).value_or(1) : 1;
    // -1 leaves the number to the command line.
    if (processes && processes->text != "-1") world_size_ = conversion_.integer(*processes, 1);
    if (kind_ == "no") {
      constexpr std::string_view kAlone = "distributed_type NO starts one process regardless";
      conversion_.set("hardware.processes", "1", type_);
      if (processes && world_size_ > 1) conversion_.note(*processes, kAlone);
      if (machines && nodes > 1) conversion_.note(*machines, kAlone);
      return;
    }
    if (machines) conversion_.set("cluster.nodes", std::to_string(nodes), *machines);
    if (!processes || !world_size_) return;
    if (kind_ == "xla" && *world_size_ == 1) {
      conversion_.refuse(*processes, "xlaunch starts one process on each TPU chip; remove it");
    } else if (kind_ == "xla") {
      conversion_.note(*processes, "one process runs on each TPU chip");
    } else if (machines && *world_size_ % nodes != 0) {
      conversion_.refuse(*processes, concat("it is the total over all machines, so it must be a "
                                            "multiple of their number, which ",
                                            machines->location, " makes ", nodes));
    } else {
      conversion_.set("hardware.processes", std::to_string(*world_size_ / nodes), *processes);
    }
  }

  void convert_master() {
    const auto nodes = conversion_.settings.integer("cluster.nodes");
    const auto backend = source_.take("rdzv_backend");
    const bool numbers_itself = backend && backend->text == "c10d" && nodes > 1;
    if (backend) {
      conversion_.note(
          *backend,
          numbers_itself
              ? "it is a flag here: pass --rdzv-backend c10d, or give each machine its --node-rank"
              : "launchers meet at node 0");
    }
    if (const auto field = source_.take("machine_rank")) {
      const auto rank = conversion_.integer(*field, 0).value_or(0);
      if (rank >= nodes) {
        conversion_.refuse(*field, concat("the job has ", nodes, " machine(s), numbered from 0",
                                          kind_ == "no" ? ", as distributed_type is NO" : ""));
      } else if (nodes > 1 && !numbers_itself) {
        conversion_.set("cluster.node_rank", std::to_string(rank), *field);
      }
    }
    if (const auto port = source_.take("main_process_port")) {
      if (const auto number = conversion_.integer(*port, 0)) {
        conversion_.set("cluster.master_port", *number == 0 ? "auto" : port->text, *port);
      }
    }
    const auto address = source_.take("main_process_ip");
    if (!address) return;
    if (nodes == 1) {
      conversion_.note(*address, "a job on one machine stays on loopback");
    } else if (!is_host(address->text)) {
      conversion_.refuse(*address, "write the name or address of machine 0");
    } else {
      conversion_.set("cluster.master_addr", address->text, *address);
      if (address->text == "localhost" || address->text.starts_with("127.")) {
        conversion_.note(*address, "it was kept, but other machines cannot reach it");
      }
    }
  }

  void convert_gpus() {
    const auto field = source_.take("gpu_ids");
    if (!field) return;
    std::string_view list = field->text;
    // `accelerate config` asks for "a comma-separated list", and people type the brackets too.
    if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);
    if (to_lower(list) == "all") return;
    const std::string device = conversion_.settings.text("hardware.device");
    if (device == "cpu" || device == "tpu") {
      conversion_.note(*field, "no GPU is used");
      return;
    }
    std::vector<std::string> ids = split(list, ',');
    if (!ids.empty() && ids.back().empty()) ids.pop_back();
    const auto is_id = [](const std::string& id) {
      return parse_integer(id) >= 0 || (is_gpu_uuid(id) && is_host(id));
    };
    const auto processes = parse_integer(conversion_.settings.text("hardware.processes"));
    if (!std::ranges::all_of(ids, is_id) ||
        parse_visible_devices(join(ids, ",")).size() != ids.size()) {
      conversion_.refuse(*field, "write all, or each GPU once, as in 0,2");
    } else if (processes && *processes > std::ssize(ids)) {
      conversion_.refuse(*field, concat("a machine's ", *processes, " processes need a GPU each"));
    } else {
      conversion_.set("hardware.gpus", join(ids, ","), *field);
    }
  }

  void convert_precision() {
    const auto old_flag = source_.take("fp16");
    const auto field = source_.take("mixed_precision");
    if (old_flag && conversion_.is_on(old_flag)) {
      if (field) {
        conversion_.note(*old_flag, "mixed_precision replaces it");
      } else {
        conversion_.set("training.precision", "fp16", *old_flag);
      }
    }
    if (!field) return;
    if (to_lower(field->text) == "fp8") {
      conversion_.refuse(*field, "xlaunch has no fp8; write bf16");
    } else {
      conversion_.set("training.precision", is_off(*field) ? "fp32" : field->text, *field);
    }
  }

  void refuse_tpu_extras() {
    const auto downcast = source_.take("downcast_bf16");
    if (downcast && conversion_.is_on(downcast)) {
      conversion_.refuse(*downcast, "remove it, and then set XLA_DOWNCAST_BF16 under [env]");
    }
    if (const auto variables = source_.take("tpu_env")) {
      conversion_.refuse(*variables, "remove it, and then write the variables under [env]");
    }
    source_.leave_out({"tpu_use_cluster", "tpu_name", "tpu_zone", "tpu_vm", "tpu_use_sudo"},
                      "set tpu.type, and start `xlaunch run` on each host of the slice");
  }

  void skip_harmless_keys() {
    constexpr std::string_view kNoFsdp = "it does nothing without FSDP";
    if (kind_ != "fsdp") {
      source_.leave_out({"fsdp_config"}, kNoFsdp);
      // accelerate may act on a mesh without FSDP too, so one is never dropped.
      for (const Field& field : std::vector(source_.rest())) {
        if (!field.key.starts_with("parallelism_config.") || !field.key.ends_with("_size") ||
            field.text == "1") {
          continue;
        }
        source_.take(field.key);
        conversion_.refuse(field, "xlaunch converts it only under FSDP; remove it");
      }
      source_.leave_out({"parallelism_config"}, kNoFsdp);
    }
    if (kind_ != "deepspeed")
      source_.leave_out({"deepspeed_config"}, "it does nothing without DeepSpeed");
    source_.leave_out({"megatron_lm_config"}, "it does nothing without Megatron-LM");
    source_.leave_out({"downcast_bf16", "tpu_use_cluster", "tpu_name", "tpu_zone", "tpu_vm",
                       "tpu_use_sudo", "tpu_env"},
                      "it does nothing without a TPU");
    source_.leave_out({"commands", "command_file"}, "it is for `accelerate tpu-config`");
    source_.leave_out({"fp8_config"}, "fp8 is off");
    source_.leave_out({"dynamo_config"}, "torch.compile is the program's choice");
    source_.leave_out({"same_network"}, "launchers meet at node 0 on any network");
    source_.leave_out({"main_training_function"}, "the whole program is run");
    source_.leave_out({"debug"}, "the runtime always compares the ranks' collectives");
    source_.leave_out({"enable_cpu_affinity"}, "hardware.numa_binding binds a rank near its GPU");
    source_.leave_out({"ipex_config", "mpirun_config.mpirun_ccl"}, "it only tunes Intel's kernels");
    source_.leave_out({"mpirun_config.mpirun_hostfile"}, "give it to `xlaunch run --hostfile`");
  }

  fs::path file_;
  Conversion conversion_;
  Source source_;
  Field type_;
  std::string kind_;  // empty if a command line leaves it open
  std::optional<std::int64_t> world_size_;
};

}  // namespace

fs::path default_accelerate_config(const Environment& environment) {
  const std::string cache = lookup(environment, "XDG_CACHE_HOME").value_or("~/.cache");
  std::string folder = lookup(environment, "HF_HOME").value_or(cache + "/huggingface");
  if (const auto home = lookup(environment, "HOME"); home && folder.starts_with("~/")) {
    folder.replace(0, 1, *home);
  }
  return fs::path(folder) / "accelerate" / "default_config.yaml";
}

std::vector<Field> read_accelerate_fields(const fs::path& file) {
  if (std::error_code unreadable; !fs::exists(file, unreadable) && !unreadable) {
    throw UsageError(concat(file.string(), ": there is no such file; check the path"));
  }
  std::vector<Field> fields = read_yaml_fields(file);
  const auto type = std::ranges::find(fields, "distributed_type", &Field::key);
  if (type == fields.end() || is_null(*type)) {
    throw UsageError(concat(file.string(),
                            ": there is no distributed_type, which every "
                            "accelerate config has; is it the right file?"));
  }
  // accelerate takes these keys with or without their prefix, and old files have none.
  for (Field& field : fields) {
    for (const std::string prefix : {"fsdp_", "dynamo_"}) {
      const std::string section = prefix + "config.";
      if (field.key.starts_with(section) && !field.key.starts_with(section + prefix))
        field.key.insert(section.size(), prefix);
    }
    if (field.key == "dynamo_backend") field.key.insert(0, "dynamo_config.");
  }
  return fields;
}

std::string accelerate_kind(const Field& type) {
  // A YAML tool that has read an unquoted NO writes it back as false.
  const std::string kind = is_off(type) ? "no" : to_lower(type.text);
  return kind == "tpu" ? "xla" : kind;
}

Conversion convert_accelerate_fields(std::vector<Field> fields, const fs::path& file) {
  return Importer(std::move(fields), file).convert();
}

}  // namespace xlaunch
