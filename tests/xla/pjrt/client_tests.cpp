#include <c10/util/Exception.h>

#include <atomic>
#include <numeric>

#include "tests/xla/pjrt/support.h"

namespace xlaunch::detail::xla::test {
namespace {

TEST_SUITE_BEGIN("client");

TEST_CASE("arrays of each type and shape come back as they went") {
  const auto client = client_of(cpu_plugin());
  using enum c10::ScalarType;
  const std::vector<std::vector<std::int64_t>> shapes{{},  {0},       {3, 0, 2},
                                                      {5}, {2, 3, 4}, {700, 300}};
  for (const auto type : {Bool, Byte, Char, Short, Int, Long, UInt16, UInt32, UInt64, Half,
                          BFloat16, Float, Double}) {
    for (const auto& shape : shapes) {
      std::vector<std::byte> bytes(
          std::accumulate(shape.begin(), shape.end(), c10::elementSize(type), std::multiplies{}));
      for (std::size_t i = 0; i < bytes.size(); ++i) {
        bytes[i] = static_cast<std::byte>((i + 1) % (type == Bool ? 2 : 61));
      }
      std::vector<std::byte> host = bytes;
      const auto buffer = client->upload(1, host.data(), type, shape);
      std::ranges::fill(host, std::byte{});
      client->download(*buffer, host);
      CHECK_MESSAGE((host == bytes), concat(type, " [", join(shape, ", "), "]"));
    }
  }
  CHECK_THROWS_WITH(client->upload(0, nullptr, ComplexFloat, {0}), doctest::Contains("Complex"));
  CHECK_THROWS_WITH(download(*client, *upload(*client, {1, 2}), 3), doctest::Contains("8 bytes"));
}

TEST_CASE("a download is row-major whatever the device's layout") {
  const auto client = client_of(cpu_plugin());
  Floats values(24);
  std::iota(values.begin(), values.end(), 0);
  std::array order{0, 1, 2};
  do {
    const std::string text =
        concat("func.func @main(%x: tensor<24xf32>) -> (tensor<2x3x4xf32> {mhlo.layout_mode = \"{",
               join(order, ","), R"(}"}) {
          %y = stablehlo.reshape %x : (tensor<24xf32>) -> tensor<2x3x4xf32>
          return %y : tensor<2x3x4xf32>
        })");
    const Launch launch =
        run(*client, *client->compile(text, alone(*client)), upload(*client, values));
    CHECK(download(*client, *launch.outputs[0], values.size()) == values);
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("a program runs on the device that it is placed on, and tells of its end once") {
  const auto client = client_of(cpu_plugin());
  REQUIRE(client->devices().size() >= 4);
  CHECK(client->all_devices() == client->devices().size());
  const auto program = client->compile(binary_program("multiply"), alone(*client, 3));
  std::atomic<int> ends = 0;
  const Launch launch = run(*client, *program, upload(*client, {3, -4}, 3), {}, [&] { ++ends; });
  launch.wait();
  launch.wait();
  CHECK(ends == 1);
  CHECK(download(*client, *launch.outputs.at(0)) == Floats{9, 16});
  CHECK_THROWS(run(*client, *program, upload(*client, {3, -4}, 0)).wait());
  CHECK_THROWS_WITH(client->compile(binary_program("add"), {0, {1, 2}}),
                    doctest::Contains("among the replicas [1, 2]"));
}

TEST_CASE("a program may have no arguments or results, or empty ones") {
  const auto client = client_of(cpu_plugin());
  const auto nothing = client->compile("func.func @main() { return }", alone(*client));
  const Launch idle = client->execute(*nothing, {}, {}, {});
  idle.wait();
  CHECK(idle.outputs.empty());

  const auto program = client->compile(R"(
    func.func @main(%x: tensor<0xf32>) -> (tensor<0xf32>, tensor<f32>) {
      %y = stablehlo.constant dense<7.0> : tensor<f32>
      return %x, %y : tensor<0xf32>, tensor<f32>
    })",
                                       alone(*client));
  const Launch launch = run(*client, *program, upload(*client, {}));
  CHECK(download(*client, *launch.outputs.at(0), 0).empty());
  CHECK(download(*client, *launch.outputs.at(1), 1) == Floats{7});
}

TEST_CASE("a donated argument is gone, unless it is kept") {
  const auto client = client_of(cpu_plugin());
  const auto program = client->compile(binary_program("add", /*donates=*/true), alone(*client));
  const auto argument = upload(*client, {1, 2});
  CHECK(download(*client, *run(*client, *program, argument, {0}).outputs[0]) == Floats{2, 4});
  CHECK(download(*client, *argument) == Floats{1, 2});
  CHECK(download(*client, *run(*client, *program, argument).outputs[0]) == Floats{2, 4});
  CHECK_THROWS_WITH(download(*client, *argument), doctest::Contains("donated"));
}

TEST_CASE("a result outlives its program, its argument and its client") {
  auto client = client_of(cpu_plugin());
  const Launch launch =
      run(*client, *client->compile(kLongProgram, alone(*client)), upload(*client, {1, 0}));
  client = client_of(cpu_plugin());
  // Where the cosine equals its argument.
  CHECK(download(*client, *launch.outputs[0])[1] == doctest::Approx(0.739085));
}

TEST_CASE("a bad program is an error") {
  const auto client = client_of(cpu_plugin());
  CHECK_THROWS_AS(client->compile(binary_program("no_such"), alone(*client)), std::runtime_error);
}

TEST_CASE("running out of memory is libtorch's error, and the client goes on") {
  const Variable fault("MOCK_PJRT_OUT_OF_MEMORY_AT", "1");
  const auto client = client_of(mock_plugin());
  const auto program = client->compile(binary_program("add"), alone(*client));
  const auto argument = upload(*client, {1, 2});
  CHECK_THROWS_WITH_AS(run(*client, *program, argument, {}, [] { FAIL_CHECK("it never began"); }),
                       "the XLA device is out of memory: the mock cannot allocate 32.00G",
                       c10::OutOfMemoryError);
  CHECK(download(*client, *run(*client, *program, argument).outputs[0]) == Floats{2, 4});
}

TEST_CASE("the CPU plugin's own lack of memory is libtorch's error too") {
  const auto client = client_of(cpu_plugin());
  // More than any address space holds.
  const auto program = client->compile(R"(
    func.func @main(%x: tensor<2xf32>) -> tensor<100000000000000000x2xf32> {
      %y = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<2xf32>) -> tensor<100000000000000000x2xf32>
      return %y : tensor<100000000000000000x2xf32>
    })",
                                       alone(*client));
  CHECK_THROWS_AS(run(*client, *program, upload(*client, {1, 2})).wait(), c10::OutOfMemoryError);
}

TEST_CASE("an error on the device comes out of waiting and of downloading") {
  const Variable fault("MOCK_PJRT_FAIL_AT", "2");
  const auto client = client_of(mock_plugin());
  const auto program = client->compile(binary_program("add"), alone(*client));
  const Launch good = run(*client, *program, upload(*client, {1, 2}));
  good.wait();
  std::atomic<int> ends = 0;
  const Launch bad = run(*client, *program, good.outputs[0], {}, [&] { ++ends; });
  CHECK_THROWS_WITH(bad.wait(), "XLA: the mock device halted");
  CHECK(ends == 1);
  CHECK_THROWS_WITH(download(*client, *bad.outputs[0]), "XLA: the mock device halted");
}

TEST_SUITE_END();

}  // namespace
}  // namespace xlaunch::detail::xla::test
