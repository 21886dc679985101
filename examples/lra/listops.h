// ListOps: the value of a nested expression over digits, such as [MAX 2 [SM 9 4 ] 0 ], which is 3.
#pragma once

#include <numeric>
#include <random>
#include <unordered_set>

#include "examples/lra/sequences.h"

namespace listops {

/// Tokens 0 to 9 are the digits.
enum Token : std::uint8_t { kMin = 10, kMax, kMedian, kSumMod10, kClose, kTokens };

struct Options {
  // Both bounds are exclusive.
  std::int64_t min_length = 50;
  std::int64_t max_length = 200;
  std::int64_t train_size = 96000;
  std::int64_t test_size = 2000;
};

inline std::string spell(const std::vector<std::uint8_t>& tokens) {
  constexpr std::array kNames{"[MIN", "[MAX", "[MED", "[SM", "]"};
  std::string text;
  for (const std::uint8_t token : tokens) {
    if (!text.empty()) text += ' ';
    text += token < kMin ? std::to_string(token) : kNames.at(token - kMin);
  }
  return text;
}

inline std::int64_t evaluate(std::uint8_t operation, std::vector<std::int64_t> values) {
  std::ranges::sort(values);
  if (operation == kMin) return values.front();
  if (operation == kMax) return values.back();
  if (operation == kMedian)
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  return std::reduce(values.begin(), values.end()) % 10;
}

class Generator {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): every rank and run must make the same data
  explicit Generator(const Options& options) : options_(options) {}

  /// Trees of the wanted lengths that this generator has not given before.
  std::vector<Sequence> take(std::int64_t count) {
    std::vector<Sequence> trees;
    for (std::int64_t misses = 0; std::ssize(trees) < count;) {
      Sequence tree;
      tree.label = grow(tree.tokens, 1);
      const std::int64_t length = std::ssize(tree.tokens);
      if (length > options_.min_length && length < options_.max_length &&
          seen_.emplace(tree.tokens.begin(), tree.tokens.end()).second) {
        trees.push_back(std::move(tree));
        misses = 0;
      } else if (++misses == 100000) {
        throw std::runtime_error(
            "too few trees have a length between --min-length and --max-length; widen that range");
      }
    }
    return trees;
  }

 private:
  // The standard's distributions differ between libraries, and its engines do not.
  std::uint8_t below(std::uint64_t bound) { return random_() % bound; }

  /// Appends a subtree, and returns its value. A tree that is already too long is cut short.
  std::int64_t grow(std::vector<std::uint8_t>& tokens, int depth) {
    if (depth == 10 || below(4) != 0 || std::ssize(tokens) >= options_.max_length) {
      return tokens.emplace_back(below(10));
    }
    const std::uint8_t operation = tokens.emplace_back(kMin + below(4));
    std::vector<std::int64_t> values(2 + below(9));
    for (std::int64_t& value : values) value = grow(tokens, depth + 1);
    tokens.push_back(kClose);
    return evaluate(operation, std::move(values));
  }

  Options options_;
  std::mt19937_64 random_;
  std::unordered_set<std::string> seen_;
};

inline Task make_task(const Options& options) {
  Generator generator(options);
  Task task{.vocabulary = kTokens, .max_length = options.max_length};
  // The test set comes first, so that it does not depend on the size of the training set.
  task.test = generator.take(options.test_size);
  task.validation = generator.take(options.test_size);
  task.train = generator.take(options.train_size);
  return task;
}

}  // namespace listops
