#include "lib/contract/starters.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <iostream>

#include "lib/base/crc32c.h"
#include "lib/contract/integer_variable.h"

namespace xlaunch {
namespace {

/// The STEM of a variable like STEM_RANK, unless that is a rank within a part of a job.
std::optional<std::string> stem_of_rank(std::string_view name) {
  constexpr std::array kParts = {"LOCAL", "NODE", "GROUP", "ROLE", "CROSS"};
  for (const std::string_view ending : {"_RANK", "_RANKID", "_PROCID", "_CHILD"}) {
    if (!name.ends_with(ending)) continue;
    std::string stem(name.substr(0, name.size() - ending.size()));
    const auto is_part = [&](const char* part) { return stem.ends_with(part); };
    if (stem != "SLURM" && std::ranges::none_of(kParts, is_part)) return stem;
  }
  return std::nullopt;
}

/// A rank is told from the likes of LORA_RANK by a size beside it, or by an MPI in its name.
bool is_one_of_several(const std::string& stem, std::int64_t rank, const Environment& environment) {
  for (const char* ending : {"_SIZE", "_WORLD_SIZE", "_NPROCS", "_NRANKS", "_PROCS"}) {
    const auto size = parse_integer(lookup(environment, stem + ending).value_or(""));
    if (size) return *size > 1 && rank < *size;
  }
  return stem.find("MPI_") != std::string::npos || stem.starts_with("MPI") || stem.ends_with("MPI");
}

/// Whether nothing but X_RANK and X_SIZE speaks for a starter, which a program's own can match.
bool may_be_the_programs(const std::string& stem, const Environment& environment) {
  const auto has = [&](const char* ending) { return lookup(environment, stem + ending); };
  return has("_RANK") && has("_SIZE") && !has("_LOCAL_RANK") && !stem.ends_with("WORLD") &&
         stem.find("MPI") == std::string::npos;
}

}  // namespace

std::string Applicant::required(std::string_view name, std::string_view because) const {
  if (auto text = lookup(environment, name)) return *text;
  throw UsageError(concat(because, " is set, but not ", name,
                          "; pass on all of the scheduler's variables, or none"));
}

int Applicant::required_integer(std::string_view name, std::string_view because, int min,
                                int max) const {
  return read_integer({{std::string(name), required(name, because)}}, name, 0, min, max);
}

std::string_view Applicant::way_to_run_alone() const {
  return is_launcher ? "make each launcher a job with --standalone"
                     : "make each process a job with RANK=0 and WORLD_SIZE=1";
}

void Applicant::note_shared_node(std::string_view starter, std::string_view remedy) const {
  if (!is_launcher) return;
  throw UsageError(concat(starter, " has started several launchers on a node; start one on each ",
                          "with `", remedy, "`, or start the program without `xlaunch run`, or ",
                          way_to_run_alone()));
}

void name_job(WorkerPlace& place, std::string id) {
  // Even, as a job may use the next port too, and below those that the kernel hands out.
  place.master_port = 20000 + 2 * static_cast<int>(crc32c(id.data(), id.size()) % 4500);
  place.run_id = std::move(id);
}

void refuse_unknown_starter(const Applicant& applicant) {
  for (const auto& [name, text] : applicant.environment) {
    const auto stem = stem_of_rank(name);
    const std::int64_t rank = parse_integer(text).value_or(-1);
    if (!stem || rank < 0 || !is_one_of_several(*stem, rank, applicant.environment)) continue;
    const std::string message = concat(
        name, '=', rank, " looks like a rank of a starter that xlaunch does not know; give each ",
        applicant.is_launcher ? "launcher --nnodes, --node-rank and --master-addr"
                              : "process RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT",
        ", or ", applicant.way_to_run_alone());
    if (!may_be_the_programs(*stem, applicant.environment)) throw UsageError(message);
    static std::atomic<bool> has_said = false;
    if (!has_said.exchange(true))
      std::cerr << concat("xlaunch: ", message, ". Going on as a job of its own\n");
  }
}

}  // namespace xlaunch
