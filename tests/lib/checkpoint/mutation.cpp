#include <doctest/doctest.h>

#include "lib/base/error.h"
#include "tests/lib/checkpoint/samples.h"
#include "tests/unit/mutator.h"

namespace xlaunch::store {
namespace {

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
