// Prints the time of one shuffled epoch over the given number of samples, with `prepare`. The words
// `weights` and `lengths` may follow, which give the loader those.
#include <ATen/ops/full.h>
#include <xlaunch/runtime.h>

#include <algorithm>
#include <chrono>
#include <random>

namespace {

struct Numbers {
  using BatchType = at::Tensor;
  static constexpr bool is_stateful = false;  // NOLINT(readability-identifier-naming): libtorch's

  [[nodiscard]] std::optional<std::size_t> size() const { return samples; }
  static at::Tensor get_batch(c10::ArrayRef<std::size_t> indices) {
    return at::full({std::ssize(indices)}, static_cast<double>(indices.front()));
  }

  std::size_t samples;
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    const Numbers numbers{std::stoul(arguments.at(0))};
    xlaunch::LoaderOptions options{.global_batch_size = 256};
    if (std::ranges::count(arguments, "weights") > 0) options.weights.assign(numbers.samples, 1);
    if (std::ranges::count(arguments, "lengths") > 0) {
      options.lengths.resize(numbers.samples);
      // NOLINTNEXTLINE(bugprone-random-generator-seed): every rank must have the same
      std::minstd_rand random;
      for (std::int64_t& length : options.lengths)
        length = static_cast<std::int64_t>(random() % 2000);
    }
    const auto start = std::chrono::steady_clock::now();
    const auto loader = runtime.prepare(numbers, options);
    std::int64_t seen = 0;
    for (const auto& batch : loader) seen += batch.numel();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    runtime.print(R"({"samples": )", runtime.all_reduce(seen), R"(, "seconds": )", time.count(),
                  '}');
  });
}
