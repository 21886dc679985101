#include "apps/checkpoint/selection.h"

#include <algorithm>
#include <array>
#include <iomanip>
#include <iostream>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/checkpoint.h"

namespace xlaunch {
namespace {

std::string counted(std::size_t count, const char* noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

std::string size_text(const store::Manifest& manifest) {
  constexpr std::array kUnits = {"bytes", "kB", "MB", "GB", "TB"};
  double size = 0;
  for (const store::FileInfo& file : manifest.files) size += static_cast<double>(file.bytes);
  std::size_t unit = 0;
  for (; size >= 1000 && unit + 1 < kUnits.size(); ++unit) size /= 1000;
  return concat(std::fixed, std::setprecision(unit == 0 ? 0 : 1), size, ' ', kUnits.at(unit));
}

std::string summary(const store::Checkpoint& checkpoint) {
  const store::Manifest& manifest = checkpoint.manifest();
  return concat(checkpoint.path().string(), ": step ", manifest.step, ", ",
                counted(manifest.world_size, "rank"), ", ",
                counted(manifest.tensors.size(), "tensor"), ", ", size_text(manifest),
                manifest.metric ? concat(", metric ", *manifest.metric) : "");
}

/// A name comes from a file, so it could hold terminal escape codes.
std::string printable(std::string name) {
  std::ranges::replace_if(name, is_control, '?');
  return name;
}

void print_tensors(const store::Manifest& manifest) {
  std::map<std::string, std::string> rows;
  for (const auto& [name, tensor] : manifest.tensors) {
    rows[name] = concat(tensor.info.type, " [", join(tensor.info.shape, ", "), ']');
  }
  for (const auto& [alias, name] : manifest.aliases) rows[alias] = "= " + printable(name);
  constexpr std::size_t kWidestColumn = 70;
  std::size_t width = 0;
  for (const auto& row : rows) width = std::min(std::max(width, row.first.size()), kWidestColumn);
  for (const auto& [name, text] : rows) {
    std::cout << "  " << std::left << std::setw(static_cast<int>(width)) << printable(name) << "  "
              << text << '\n';
  }
}

/// One message for each damaged file.
std::vector<std::string> find_damage(const Selection& selection, const store::Location& path) {
  std::vector<std::string> messages;
  const auto attempt = [&messages](const auto& check) {
    try {
      check();
    } catch (const store::DamagedError& error) {
      messages.emplace_back(error.what());
    }
  };
  attempt([&] {
    const store::Checkpoint checkpoint(selection.store, path);
    for (const auto& file : checkpoint.manifest().files) attempt([&] { checkpoint.verify(file); });
  });
  return messages;
}

}  // namespace

void print_info(const Selection& selection) {
  if (!selection.is_folder) {
    const store::Checkpoint checkpoint(selection.store, selection.checkpoints.front());
    std::cout << summary(checkpoint) << '\n';
    print_tensors(checkpoint.manifest());
    checkpoint.verify_sizes();
    return;
  }
  for (const store::Location& path : selection.checkpoints) {
    try {
      const store::Checkpoint checkpoint(selection.store, path);
      checkpoint.verify_sizes();
      std::cout << summary(checkpoint) << '\n';
    } catch (const store::DamagedError& error) {
      std::cout << path.string() << ": damaged (" << error.what() << ")\n";
    } catch (const UsageError& error) {
      std::cout << error.what() << '\n';
    }
  }
}

bool print_verdicts(const Selection& selection) {
  std::size_t damaged = 0;
  std::optional<store::Location> newest_whole;
  for (const store::Location& path : selection.checkpoints) {
    const std::vector<std::string> messages = find_damage(selection, path);
    std::cout << path.string();
    if (messages.empty()) {
      std::cout << ": whole\n";
      if (!newest_whole) newest_whole = path;
    } else if (!selection.store->stat(path).exists) {
      std::cout << ": removed meanwhile\n";  // by a running job
    } else {
      ++damaged;
      std::cout << ": damaged\n  " << join(messages, "\n  ") << '\n';
    }
    std::cout.flush();
  }
  if (damaged > 0) {
    std::cerr << "xlaunch: " << counted(damaged, "damaged checkpoint") << "; "
              << (newest_whole ? "the newest whole one is " + newest_whole->string()
                               : "restore the files from a copy, or use another checkpoint")
              << '\n';
  }
  return damaged == 0;
}

}  // namespace xlaunch
