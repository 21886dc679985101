#include "apps/config/import/accelerate.h"

#include <algorithm>
#include <cctype>

#include "apps/common/hardware/hardware.h"
#include "apps/config/import/sharding.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::size_t kMostRefusalsShown = 20;

/// accelerate takes an FSDP key with or without its prefix, and old files have none.
std::vector<Field> with_fsdp_prefixes(std::vector<Field> fields) {
  constexpr std::string_view kSection = "fsdp_config.";
  for (Field& field : fields) {
    if (field.key.starts_with(kSection) && !field.key.starts_with("fsdp_config.fsdp_")) {
      field.key.insert(kSection.size(), "fsdp_");
    }
  }
  return fields;
}

bool is_host(std::string_view text) {
  return std::ranges::all_of(text, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view(".-_:[]%").find(c) != std::string_view::npos;
  });
}

class Importer {
 public:
  explicit Importer(const fs::path& file)
      : file_(file), source_(with_fsdp_prefixes(read_yaml_fields(file)), conversion_) {}

  Conversion convert() && {
    const auto compute_environment = source_.take("compute_environment");
    if (compute_environment && to_lower(compute_environment->text) != "local_machine") {
      conversion_.refuse(*compute_environment, "only a LOCAL_MACHINE config can be converted");
      return std::move(conversion_);
    }
    const auto type = source_.take("distributed_type");
    if (!type) {
      throw UsageError(concat(file_.string(),
                              ": there is no distributed_type, which every "
                              "accelerate config has; is it the right file?"));
    }
    type_ = *type;
    // A YAML tool that has read an unquoted NO writes it back as false.
    kind_ = is_off(type_) ? "no" : to_lower(type_.text);
    if (kind_ == "tpu") kind_ = "xla";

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
    } else if (kind_ != "no") {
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
    } else if (*world_size_ % nodes != 0) {
      conversion_.refuse(*processes, concat("it is the total over all machines, so it must be a "
                                            "multiple of num_machines, ",
                                            nodes));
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
        conversion_.refuse(*field, concat("the job has ", nodes, " machine(s), numbered from 0"));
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
    const std::string unused = concat("it does nothing under ", quote(type_.text));
    if (kind_ != "fsdp") {
      source_.leave_out({"fsdp_config"}, unused);
      // accelerate may act on a mesh without FSDP too, so one is never dropped.
      for (const Field& field : std::vector(source_.rest())) {
        if (!field.key.starts_with("parallelism_config.") || !field.key.ends_with("_size") ||
            field.text == "1") {
          continue;
        }
        source_.take(field.key);
        conversion_.refuse(field, "xlaunch converts it only under FSDP; remove it");
      }
      source_.leave_out({"parallelism_config"}, unused);
    }
    if (kind_ != "deepspeed") source_.leave_out({"deepspeed_config"}, unused);
    source_.leave_out({"megatron_lm_config", "downcast_bf16", "tpu_use_cluster", "tpu_name",
                       "tpu_zone", "tpu_vm", "tpu_use_sudo", "tpu_env"},
                      unused);
    source_.leave_out({"commands", "command_file"}, "it is for `accelerate tpu-config`");
    source_.leave_out({"fp8_config"}, "fp8 is off");
    source_.leave_out({"dynamo_backend", "dynamo_config"}, "torch.compile is the program's choice");
    source_.leave_out({"same_network"}, "launchers meet at node 0");
    source_.leave_out({"main_training_function"}, "the whole program is run");
    source_.leave_out({"debug"}, "the runtime always compares the ranks' collectives");
    source_.leave_out({"enable_cpu_affinity"}, "processes are not pinned to cores");
    source_.leave_out({"ipex_config", "mpirun_config.mpirun_ccl"}, "it only tunes Intel's kernels");
    source_.leave_out({"mpirun_config.mpirun_hostfile"}, "give it to `xlaunch run --hostfile`");
  }

  fs::path file_;
  Conversion conversion_;
  Source source_;
  Field type_;
  std::string kind_;
  std::optional<std::int64_t> world_size_;
};

}  // namespace

fs::path default_accelerate_config(const Environment& environment) {
  const std::string cache = lookup(environment, "XDG_CACHE_HOME").value_or("~/.cache");
  std::string folder = lookup(environment, "HF_HOME").value_or(cache + "/huggingface");
  if (const auto home = lookup(environment, "HOME"); home && folder.starts_with("~/")) {
    folder.replace(0, 1, *home);
  }
  const fs::path file = fs::path(folder) / "accelerate" / "default_config.yaml";
  if (std::error_code unreadable; !fs::exists(file, unreadable)) {
    throw UsageError(concat("accelerate has no config at ", file.string(),
                            "; name one, as in `xlaunch config --import FILE`"));
  }
  return file;
}

Imported import_accelerate_config(const fs::path& file) {
  if (std::error_code unreadable; !fs::exists(file, unreadable) && !unreadable) {
    throw UsageError(concat(file.string(), ": there is no such file to import; check the path"));
  }
  Conversion conversion = Importer(file).convert();
  std::vector<std::string>& refusals = conversion.refusals;
  if (refusals.empty()) return {std::move(conversion.settings), std::move(conversion.notes)};
  if (const std::size_t count = refusals.size(); count > kMostRefusalsShown) {
    refusals.resize(kMostRefusalsShown);
    refusals.push_back(concat("and ", count - kMostRefusalsShown, " more"));
  }
  throw UsageError(concat(file.string(), " cannot be converted, so nothing was written:\n  ",
                          join(refusals, "\n  ")));
}

}  // namespace xlaunch
