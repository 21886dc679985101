#include <doctest/doctest.h>
#include <sys/stat.h>

#include <bit>
#include <limits>
#include <random>

#include "lib/base/error.h"
#include "tests/lib/checkpoint/samples.h"

namespace xlaunch::store {
namespace {

namespace fs = std::filesystem;
using doctest::Contains;

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST_CASE("crc32c gives the known values, whole and in parts") {
  CHECK(crc32c("123456789", 9) == 0xe3069283);
  CHECK(crc32c("456789", 6, crc32c("123", 3)) == 0xe3069283);
  CHECK(crc32c(std::string(32, '\0').data(), 32) == 0x8a9136aa);
}

TEST_CASE("the safetensors writer pads its header, and takes exactly the tensors' bytes") {
  const ScratchFolder scratch;
  const fs::path path = scratch.path() / "a.safetensors";
  SafetensorsWriter writer(path, {{"a", {"U8", {3}}}});
  writer.append("x", 1);
  CHECK_THROWS_AS(writer.commit(), std::logic_error);
  CHECK_THROWS_AS(writer.append("yz!", 3), std::logic_error);
  CHECK_FALSE(fs::exists(path));
  writer.append("yz", 2);
  const FileInfo file = writer.commit();

  const std::string expected = safetensors_bytes(
      R"({"__metadata__":{"format":"pt"},"a":{"data_offsets":[0,3],"dtype":"U8","shape":[3]}}    )",
      "xyz");
  CHECK(read_bytes(path) == expected);
  CHECK(file.name == "a.safetensors");
  CHECK(file.bytes == expected.size());
  CHECK(file.crc32c == crc32c(expected.data(), expected.size()));

  const TensorInfo info{"U8", {1}};
  CHECK_THROWS_AS(SafetensorsWriter(path, {{"a", info}, {"a", info}}), std::invalid_argument);
  CHECK_THROWS_AS(SafetensorsWriter(path, {{"__metadata__", info}}), std::invalid_argument);
  CHECK_THROWS_AS(SafetensorsWriter(path, {{"\xff", info}}), std::invalid_argument);
  CHECK(read_bytes(path) == expected);
}

TEST_CASE("the safetensors reader says what is wrong with a file") {
  const ScratchFolder scratch;
  const std::string entry = R"({"dtype":"U16","shape":[2],"data_offsets":[0,4]})";
  const std::string good = R"({"a":)" + entry + "}";
  const auto with = [&](const std::string& from, const std::string& to) {
    return safetensors_bytes(replaced(good, from, to), "abcd");
  };
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "ends before byte 8"},
      {"not a safetensors file", "over the limit of 100000000"},
      {safetensors_bytes(good, "").substr(0, 20), "ends within its header"},
      {safetensors_bytes(good, "abc"), "but its header says"},
      {safetensors_bytes(good, "abcde"), "but its header says"},
      {safetensors_bytes("[]", ""), "not an object"},
      {safetensors_bytes(good + '\0', "abcd"), "zero byte"},
      {safetensors_bytes(std::string(100000, '['), ""), "64 levels"},
      {with("U16", "U17"), "unknown type"},
      {with("[2]", "[-2]"), "whole number"},
      {with("[2]", "[2.0]"), "whole number"},
      {with("[2]", "[4294967296,4294967296]"), "2^56"},
      {with("[0,4]", "[4,0]"), "do not span"},
      {with("[0,4]", "[1,5]"), "gap"},
      {with("{", R"({"b":)" + entry + ","), "overlap"},
      {with("{", R"({"a":)" + entry + ","), "repeats a key"},
      {with("{", R"({"__metadata__":{"k":1},)"), "not a string"},
  };
  for (const auto& [bytes, complaint] : cases) {
    CHECK_THROWS_WITH_AS(SafetensorsReader(scratch.write("a", bytes)), Contains(complaint),
                         DamagedError);
  }
  REQUIRE(mkfifo((scratch.path() / "pipe").c_str(), S_IRWXU) == 0);
  CHECK_THROWS_WITH(SafetensorsReader(scratch.path() / "pipe"), Contains("not a regular file"));

  const SafetensorsReader reader(scratch.write("a", safetensors_bytes(good, "abcd")));
  std::string out = "..";
  reader.read("a", 1, 1, out.data());
  CHECK(out == "cd");
  CHECK_THROWS_AS(reader.read("a", 2, 1, out.data()), DamagedError);
  CHECK_THROWS_AS(reader.read("a", -1, 1, out.data()), DamagedError);
  CHECK_THROWS_AS(reader.read("b", 0, 1, out.data()), DamagedError);

  const SafetensorsReader packed(
      scratch.write("b", with(R"(U16","shape":[2)", R"(F4","shape":[8)")));
  CHECK_THROWS_WITH(packed.read("a", 0, 2, out.data()), Contains("wider type"));
}

TEST_CASE("a manifest keeps every bit of a double, and any string") {
  using Limits = std::numeric_limits<double>;
  std::vector<double> numbers = {
      0.1, -0.0, 1, Limits::denorm_min(), Limits::max(), -Limits::infinity(), Limits::quiet_NaN()};
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  while (numbers.size() < 5000) numbers.push_back(std::bit_cast<double>(random()));
  Manifest manifest{.metric = Limits::infinity()};
  manifest.state["numbers"] = numbers;
  manifest.state["other"]["bytes"] = std::string("\xff\0a", 3);
  manifest.state["other"]["like a tag"]["$f64"] = "00";
  manifest.state["other"]["seed"] = std::numeric_limits<std::uint64_t>::max();

  const Manifest back = Manifest::parse(manifest.to_text(), "m");
  const auto numbers_back = back.state.at("numbers").get<std::vector<double>>();
  const auto bits = [](double number) { return std::bit_cast<std::uint64_t>(number); };
  CHECK(std::ranges::equal(numbers, numbers_back, {}, bits, bits));
  CHECK((back.state.at("other") == manifest.state["other"]));
  CHECK(back.metric == manifest.metric);
}

TEST_CASE("a manifest with a right checksum is still checked") {
  const ScratchFolder scratch;
  const std::string text = write_sample(scratch.path()).to_text();
  const auto parse_with = [&](const std::string& from, const std::string& to) {
    return Manifest::parse(resealed(replaced(text, from, to)), "m");
  };
  const std::vector<std::array<const char*, 3>> cases = {
      {"rank-00001.safetensors", "../x", "file in its folder"},
      {"rank-00001.safetensors", "/x", "file in its folder"},
      {"rank-00001.safetensors", "..", "file in its folder"},
      {"rank-00001.safetensors", "a\\u0000b", "file in its folder"},
      {"rank-00001", "rank-00000", "listed twice"},
      {"rank-00001", "rank-00002", "is not listed"},
      {"1.safetensors\",4", "0.safetensors\",4", "two pieces"},
      {",4,2]", ",3,2]", "does not fit"},
      {",4,2]", ",4,9223372036854775807]", "does not fit"},
      {",4,2]", ",4,1]", "hold 5 of 6"},
      {"[1,2]", "[1,3]", "not a dense layout"},
      {"[1,2]", "[1]", "do not match"},
      {R"(:"model0/w")", R"(:"model0/tied")", "further name"},
      {R"("world_size":2)", R"("world_size":0)", "cannot be 0"},
      {R"("step")", R"("stop")", "is missing"},
  };
  for (const auto& [from, to, complaint] : cases) {
    CHECK_THROWS_WITH_AS(parse_with(from, to), Contains(complaint), DamagedError);
  }
  CHECK_THROWS_WITH_AS(parse_with(R"("version":1)", R"("version":2)"), Contains("newer xlaunch"),
                       UsageError);
}

TEST_CASE("a checkpoint reads any run of elements, across its files") {
  const ScratchFolder scratch;
  Manifest manifest = write_sample(scratch.path());
  scratch.write(kManifestName, manifest.to_text());
  const Checkpoint checkpoint(scratch.path());
  for (int start = 0; start <= 6; ++start) {
    for (int count = 0; start + count <= 6; ++count) {
      std::vector<float> out(count);
      checkpoint.read("model0/tied", start, count, out.data());
      CHECK(std::equal(out.begin(), out.end(), kSampleValues.begin() + start));
    }
  }
  checkpoint.read("model0/empty", 0, 0, nullptr);
  CHECK_THROWS_AS(checkpoint.read("model0/w", 6, 1, nullptr), DamagedError);
  CHECK_THROWS_AS(checkpoint.read("model0/x", 0, 1, nullptr), DamagedError);

  manifest.tensors["model0/w"].info.type = "I32";
  scratch.write(kManifestName, manifest.to_text());
  CHECK_THROWS_WITH(verify_all(Checkpoint(scratch.path())), Contains("does not hold the 2 I32"));
}

TEST_CASE("every flipped bit of a checkpoint is damage, and its file is named") {
  const ScratchFolder scratch;
  scratch.write(kManifestName, write_sample(scratch.path()).to_text());
  for (const char* name : {kManifestName, "rank-00001.safetensors"}) {
    const std::string bytes = read_bytes(scratch.path() / name);
    std::fstream file(scratch.path() / name);
    for (std::streamoff at = 0; std::cmp_less(at, bytes.size()); ++at) {
      for (int bit = 0; bit < 8; ++bit) {
        file.seekp(at).put(static_cast<char>(bytes[at] ^ (1 << bit))).flush();
        REQUIRE_THROWS_WITH_AS(verify_all(Checkpoint(scratch.path())), Contains(name),
                               DamagedError);
      }
      file.seekp(at).put(bytes[at]).flush();
    }
  }
  CHECK_NOTHROW(verify_all(Checkpoint(scratch.path())));
}

}  // namespace
}  // namespace xlaunch::store
