#include <doctest/doctest.h>

#include <random>

#include "lib/environment.h"
#include "lib/error.h"
#include "tests/unit/checkpoint_samples.h"

namespace xlaunch::store {
namespace {

/// More rounds, under sanitizers, make these tests a fuzzer.
std::int64_t rounds() {
  return std::stoll(lookup(current_environment(), "FUZZ_ROUNDS").value_or("3000"));
}

class Mutator {
 public:
  std::string mutated(std::string text) {
    for (std::size_t edits = 1 + below(3); edits > 0 && !text.empty(); --edits) edit(text);
    return text;
  }
  std::size_t below(std::size_t end) { return random_() % end; }

 private:
  void edit(std::string& text) {
    constexpr std::array kValues = {"0",
                                    "1",
                                    "2",
                                    "3",
                                    "4",
                                    "6",
                                    "-1",
                                    "1.5",
                                    "1e999",
                                    "null",
                                    "[]",
                                    "{}",
                                    "[0,1]",
                                    "\"\"",
                                    "4294967296",
                                    "72057594037927936",
                                    "9223372036854775807",
                                    "9223372036854775808",
                                    "18446744073709551616",
                                    R"({"$f64":"00"})",
                                    R"({"$bytes":"f"})",
                                    R"({"$f64":"000000000000f87f"})",
                                    R"({"$bytes":"ff"})"};
    constexpr std::array kTypes = {"F64", "I32", "U8", "F4", "F6_E2M3", "BF16", "C64"};
    constexpr const char* kDigits = "0123456789";
    const std::size_t at = below(text.size());
    const std::size_t digit = text.find_first_of(kDigits, at);
    const std::size_t type = text.find("F32", at);
    const std::size_t kind = below(8);
    if (kind == 0) {
      text[at] = static_cast<char>(below(256));
    } else if (kind == 1) {
      text.erase(at, below(30));
    } else if (kind == 2) {
      text.insert(at, text.substr(below(text.size()), below(60)));
    } else if (kind == 3 && type != std::string::npos) {
      text.replace(type, 3, kTypes.at(below(kTypes.size())));
    } else if (digit != std::string::npos) {  // Most edits keep the JSON well formed.
      text.replace(digit, text.find_first_not_of(kDigits, digit) - digit,
                   kValues.at(below(kValues.size())));
    }
  }

  std::mt19937 random_{4};  // NOLINT(bugprone-random-generator-seed)
};

TEST_CASE("a mutated safetensors file is refused, or its tensors tile its data") {
  const ScratchFolder scratch;
  const std::string data = "0123456789abcdefghijklmnopqrs";
  const std::string original = R"({"__metadata__":{"format":"pt"},)"
                               R"("a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
                               R"("b":{"dtype":"F32","shape":[0,7],"data_offsets":[24,24]},)"
                               R"("c":{"dtype":"U8","shape":[1,5],"data_offsets":[24,29]}})";
  Mutator mutator;
  std::int64_t accepted = 0;
  for (std::int64_t round = rounds(); round > 0; --round) {
    const std::string header = mutator.mutated(original);
    CAPTURE(header);
    std::string bytes = safetensors_bytes(header, data);
    if (mutator.below(10) == 0) bytes = mutator.mutated(bytes);
    std::filesystem::remove(scratch.path() / "a");  // Truncating would wait for the disk.
    std::optional<SafetensorsReader> reader;
    try {
      reader.emplace(scratch.write("a", bytes));
    } catch (const DamagedError&) {
      continue;
    }
    ++accepted;
    std::size_t total = 0;
    for (const auto& [name, info] : reader->tensors()) {
      std::vector<char> out(info.bytes());
      if (info.has_whole_byte_elements()) reader->read(name, 0, info.elements(), out.data());
      total += out.size();
    }
    REQUIRE(8 + header.size() + total == bytes.size());
  }
  CHECK(accepted > rounds() / 100);
  CHECK(accepted < rounds() / 2);
}

TEST_CASE("a mutated and resealed manifest is refused, or reads right and can be saved again") {
  const ScratchFolder scratch;
  const std::string original = write_sample(scratch.path()).to_text();
  Mutator mutator;
  std::int64_t accepted = 0;
  for (std::int64_t round = rounds(); round > 0; --round) {
    const std::string text = resealed(mutator.mutated(original));
    CAPTURE(text);
    std::filesystem::remove(scratch.path() / kManifestName);
    scratch.write(kManifestName, text);
    std::optional<Checkpoint> checkpoint;
    try {
      verify_all(checkpoint.emplace(scratch.path()));
    } catch (const DamagedError&) {
      continue;
    } catch (const UsageError&) {
      continue;
    }
    ++accepted;
    for (const auto& [name, tensor] : checkpoint->manifest().tensors) {
      std::vector<float> out(tensor.info.elements());
      checkpoint->read(name, 0, tensor.info.elements(), out.data());
      REQUIRE((out.empty() || std::ranges::equal(out, kSampleValues)));
    }
    const std::string saved = checkpoint->manifest().to_text();
    REQUIRE(Manifest::parse(saved, "m").to_text() == saved);
  }
  CHECK(accepted > rounds() / 100);
  CHECK(accepted < rounds() / 2);
}

}  // namespace
}  // namespace xlaunch::store
