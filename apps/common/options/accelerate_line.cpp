#include <algorithm>
#include <filesystem>

#include "apps/common/import/accelerate.h"
#include "apps/common/import/sharding.h"
#include "apps/common/options/accelerate_variables.h"
#include "apps/common/options/host_choice.h"
#include "apps/common/options/host_list.h"
#include "apps/common/options/translation.h"
#include "apps/common/text/quoting.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/config_path.h"
#include "lib/contract/scheduler_task.h"

namespace xlaunch {
namespace {

/// Lays the flags over the fields of accelerate's file, and converts both as an import does.
class AccelerateLine {
 public:
  explicit AccelerateLine(Translation& translation) : translation_(translation) {}

  void translate() {
    drop_unread_rendezvous_keys();
    read_file();
    add_flags();
    locate_deepspeed_file();
    const std::vector<Field> all = fields_;
    if (kind_ != "deepspeed") {
      take_without_deepspeed("gradient_accumulation_steps", "training.accumulation_steps");
      take_without_deepspeed("gradient_clipping", "training.max_grad_norm");
    }
    // `accelerate launch` too follows only the flag.
    take("rdzv_backend");
    if (translation_.line.has("nproc-per-node") && !translation_.find("num-processes"))
      take("num_processes");
    if (!take_hosts()) count_machines();
    drop_rank_of_larger_job();

    const Conversion conversion = convert_accelerate_fields(fields_, file_);
    conversion.throw_refusals("this job of accelerate's cannot be run as it is");
    apply(conversion.settings);
    const Environment variables = accelerate_variables(all, kind_, translation_.settings());
    for (const auto& [name, text] : variables) translation_.config.worker_variables[name] = text;
    if (variables.contains("ACCELERATE_USE_DEEPSPEED"))
      translation_.add_folder_to_python_path(/*goes_first=*/false);
    if (const auto threads = translation_.find("num-cpu-threads-per-process")) {
      if (parse_integer(threads->text).value_or(0) < 1) threads->refuse("write a number from 1");
      translation_.config.worker_variables["OMP_NUM_THREADS"] = threads->text;
    }
    report(conversion.notes, variables);
  }

 private:
  [[nodiscard]] std::optional<Field> find(std::string_view key) const {
    const auto found = std::ranges::find(fields_, key, &Field::key);
    if (found == fields_.end() || is_null(*found)) return std::nullopt;
    return *found;
  }

  std::optional<Field> take(std::string_view key) {
    auto field = find(key);
    std::erase_if(fields_, [&](const Field& other) { return other.key == key; });
    return field;
  }

  void put(const Field& field) {
    take(field.key);
    fields_.push_back(field);
  }

  [[nodiscard]] std::optional<int> count(std::string_view key, int most) const {
    const auto number = parse_integer(find(key).value_or(Field{}).text);
    if (!number || *number < 1 || *number > most) return std::nullopt;
    return static_cast<int>(*number);
  }

  /// Many batch scripts have these two in --rdzv_conf, where torchrun never looks for them.
  void drop_unread_rendezvous_keys() {
    const auto conf = translation_.line.find("rdzv-conf");
    if (!conf) return;
    std::vector<std::string> items = split(conf->text, ',');
    const auto is_unread = [](const std::string& item) {
      return item.starts_with("rdzv_backend=") || item.starts_with("rdzv_endpoint=");
    };
    if (std::erase_if(items, is_unread) == 0) return;
    translation_.notes.push_back(concat(conf->origin, ": as under accelerate, rdzv_backend and ",
                                        "rdzv_endpoint do nothing there"));
    translation_.line.flags["rdzv-conf"].text = join(items, ",");
    if (items.empty()) translation_.line.flags.erase("rdzv-conf");
  }

  void read_file() {
    const Environment& environment = translation_.environment;
    if (const auto flag = translation_.find("config-file")) {
      if (flag->text.empty()) throw UsageError("--config_file needs the name of a file");
      if (flag->text.ends_with(".toml")) flag->refuse("give a file of xlaunch's to --config");
      file_ = flag->text;
    } else if (std::error_code absent;
               !translation_.line.has("config") && !find_config_file(environment) &&
               !translation_.find("cpu") &&
               std::filesystem::exists(default_accelerate_config(environment), absent)) {
      file_ = default_accelerate_config(environment);
      translation_.notes.push_back(concat("like accelerate, this reads ", file_.string()));
    }
    translation_.line.accelerate_file = file_;
    if (!file_.empty()) fields_ = read_accelerate_fields(file_);
  }

  void add_flags() {
    for (const auto& [flag, value] : translation_.given) {
      if (flag->key.empty()) continue;
      if (trim(value.text).empty()) throw UsageError(value.origin + " needs a value");
      const Field field{flag->config_key(value.origin), std::string(trim(value.text)),
                        value.origin};
      const auto earlier = find(field.key);
      if (earlier && earlier->is_flag() && earlier->location != field.location &&
          earlier->text != field.text) {
        throw UsageError(concat(field.location, " cannot go with ", earlier->location,
                                ", here or under accelerate; keep one of the two"));
      }
      put(field);
    }
    const auto type = find("distributed_type");
    if (type) kind_ = accelerate_kind(*type);
    if (!translation_.find("cpu")) return;
    translation_.set("hardware.device", "cpu", "--cpu");
    if (!type || (!type->is_flag() && (kind_ == "multi_gpu" || kind_ == "xla"))) {
      kind_ = "multi_cpu";
      put({"distributed_type", kind_, "--cpu"});
    }
  }

  /// A script looks for it only in the working folder.
  void locate_deepspeed_file() {
    auto name = find("deepspeed_config.deepspeed_config_file");
    if (!name) return;
    name->text = find_deepspeed_file(name->text, file_).value_or(name->text);
    put(*name);
  }

  void take_without_deepspeed(std::string_view name, std::string_view setting) {
    const std::string key = concat("deepspeed_config.", name);
    const auto field = find(key);
    if (!field || !field->is_flag()) return;
    take(key);
    translation_.set(setting, field->text, field->location);
    translation_.notes.push_back(concat(field->location, ": it sets ", setting, "; a script that ",
                                        "uses accelerate takes it only with --use_deepspeed"));
  }

  std::optional<FlagValue> take_value(std::string_view key) {
    const auto field = take(key);
    if (!field) return std::nullopt;
    return FlagValue{field->text, field->location};
  }

  /// For the jobs whose machines accelerate starts itself, through deepspeed or mpirun.
  bool take_hosts() {
    constexpr std::string_view kLauncher = "deepspeed_config.deepspeed_multinode_launcher";
    constexpr std::string_view kHostfile = "deepspeed_config.deepspeed_hostfile";
    constexpr std::string_view kMpiHostfile = "mpirun_config.mpirun_hostfile";
    const std::string launcher = find(kLauncher).value_or(Field{}).text;
    HostChoice choice{.nodes = count("num_machines", 65536)};
    if (!translation_.may_use_ssh || translation_.line.has("hosts") ||
        translation_.line.has("hostfile")) {
      return false;
    }
    if (kind_ == "deepspeed" && choice.nodes > 1 && find(kHostfile) && launcher != "standard" &&
        launcher != "nossh") {
      choice.hostfile = take_value(kHostfile);
      choice.launcher = take_value(kLauncher);
      const auto exclude = take_value("deepspeed_config.deepspeed_exclusion_filter");
      const auto include = take_value("deepspeed_config.deepspeed_inclusion_filter");
      choice.filter = exclude ? exclude : include;
      choice.filter_excludes = exclude.has_value();
    } else if ((kind_.empty() || kind_ == "multi_cpu") && find(kMpiHostfile)) {
      choice.hostfile = take_value(kMpiHostfile);
      choice.nodes = choice.nodes.value_or(1);
      choice.uses_ssh_for_one = true;
    } else {
      return false;
    }
    take("machine_rank");
    if (choice.filter) {
      // The filter alone then says how many there are.
      take("num_processes");
      choice.nodes.reset();
      skips_nodes_ = true;
    } else if (const auto total = count("num_processes", 1 << 20)) {
      choice.processes = std::max(1, *total / choice.nodes.value_or(1));
    }
    uses_ssh_ = choose_hosts(choice, translation_);
    return true;
  }

  /// num_processes is a total over the nodes, also where a flag of ours or a scheduler gives them.
  void count_machines() {
    const auto machines = find("num_machines");
    if ((machines && machines->is_flag()) || kind_ == "no") return;
    const int written = count("num_machines", 65536).value_or(1);
    if (machines) translation_.config.set("cluster.nodes", concat(written), machines->location);
    const Settings settings = translation_.allocated_settings();
    std::int64_t nodes = settings.integer("cluster.nodes");
    std::string_view key = "cluster.nodes";
    if (translation_.may_use_ssh && !is_given_directly(settings, key)) {
      if (const auto hosts = read_hosts(settings); !hosts.empty()) {
        nodes = std::ssize(hosts);
        key = key_of_hosts(settings);
      }
    }
    if (nodes == written) return;
    const std::string least = settings.text("cluster.min_nodes");
    if (const auto total = find("num_processes"); total && least != "all" && least != concat(nodes))
      throw UsageError(total->location + ": an elastic job has no fixed total; give -n instead");
    put({"num_machines", concat(nodes), settings.origin(key).value_or("")});
    skips_nodes_ = true;
  }

  /// The file of any machine of a job also serves a run on that machine alone.
  void drop_rank_of_larger_job() {
    const auto machines = find("num_machines");
    const auto rank = find("machine_rank");
    if (!machines || !rank || rank->is_flag() || machines->text != "1") return;
    if (machines->is_flag() || skips_nodes_) take("machine_rank");
  }

  void apply(const Settings& converted) {
    for (const SettingSpec& spec : settings_table()) {
      const auto origin = converted.origin(spec.key);
      if (!origin || (spec.key == "cluster.nodes" && skips_nodes_)) continue;
      // What these two only imply gives way to our own flags, and they shard on any device.
      const bool is_implied = origin == "--use_fsdp" || origin == "--use_deepspeed";
      if (is_implied && (spec.key == "hardware.device" || translation_.line.has(spec.flag)))
        continue;
      if (spec.key == "hardware.gpus" && !uses_ssh_) {
        translation_.set_gpus(converted.list(spec.key), *origin);
      } else {
        translation_.set(spec.key, converted.text(spec.key), *origin);
      }
    }
  }

  /// Every usual file has some keys that need no equivalent, so those share one line.
  void report(const std::vector<std::string>& notes, const Environment& variables) {
    int of_file = 0;
    for (std::string note : notes) {
      if (!note.starts_with("--") && !file_.empty()) {
        ++of_file;
        continue;
      }
      for (const auto& [flag, value] : translation_.given) {
        if (!note.starts_with(value.origin + ':') || !variables.contains(flag->variable)) continue;
        note += concat("; a script gets it in ", flag->variable);
        break;
      }
      translation_.notes.push_back(std::move(note));
    }
    if (of_file == 0) return;
    translation_.notes.push_back(concat(of_file, " key(s) of accelerate's file set nothing of ",
                                        "ours; `xlaunch config --show --import ",
                                        shell_word(file_.string()), "` says why"));
  }

  Translation& translation_;
  std::filesystem::path file_;  // empty if there is none
  std::vector<Field> fields_;
  std::string kind_;
  bool uses_ssh_ = false;
  bool skips_nodes_ = false;  // their number is not for accelerate's fields to say
};

}  // namespace

void translate_accelerate(Translation& translation) { AccelerateLine(translation).translate(); }

}  // namespace xlaunch
