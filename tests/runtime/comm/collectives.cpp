#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <chrono>
#include <thread>

#include "tests/runtime/support/support.h"

using xlaunch::Reduce;

namespace {

/// Any rank can work out any other's values. They are small whole numbers, exact in every type.
at::Tensor values_of(int rank, std::int64_t count, at::ScalarType type) {
  return ((at::arange(count) * (rank + 3) + rank) % 3 + 1).to(type);
}

at::Tensor everyones(int ranks, std::int64_t count, at::ScalarType type) {
  std::vector<at::Tensor> all;
  all.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) all.push_back(values_of(rank, count, type));
  return at::stack(all);
}

}  // namespace

TEST_SUITE_BEGIN("collectives");

TEST_CASE("every reduction of every type") {
  const auto runtime = start();
  for (const auto type :
       {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kLong, at::kInt, at::kByte}) {
    INFO(std::string(c10::toString(type)));
    const auto own = values_of(runtime->rank(), 50, type).to(runtime->device());
    const auto all = everyones(runtime->size(), 50, at::kDouble);
    CHECK(distance(runtime->all_reduce(own), all.sum(0)) == 0);
    CHECK(distance(runtime->all_reduce(own, Reduce::kMin), all.amin(0)) == 0);
    CHECK(distance(runtime->all_reduce(own, Reduce::kMax), all.amax(0)) == 0);
    CHECK(distance(runtime->all_reduce(own, Reduce::kProduct), all.prod(0)) == 0);
    if (own.is_floating_point()) {
      CHECK(distance(runtime->all_reduce(own, Reduce::kMean), all.mean(0)) < 0.02);
    } else {
      CHECK_ERROR(runtime->all_reduce(own, Reduce::kMean), "floating-point");
    }
  }
}

TEST_CASE("sizes around the shared buffers' edges") {
  const auto runtime = start();
  const int size = runtime->size();
  for (const std::int64_t count : {0, 1, 8191, 131071, 131072, 131073, 400001}) {
    CAPTURE(count);
    const auto own = values_of(runtime->rank(), count, at::kFloat).to(runtime->device());
    const auto all = everyones(size, count, at::kFloat);
    CHECK(distance(runtime->all_reduce(own), all.sum(0)) == 0);
    CHECK(distance(runtime->all_gather(own), all.flatten()) == 0);
    const auto copy = own.clone();
    runtime->broadcast_(copy, size - 1);
    CHECK(distance(copy, all[size - 1]) == 0);
    const auto whole = values_of(runtime->rank(), count * size, at::kFloat).to(runtime->device());
    const auto sums = everyones(size, count * size, at::kFloat).sum(0);
    CHECK(distance(runtime->reduce_scatter(whole),
                   sums.narrow(0, count * runtime->rank(), count)) == 0);
  }
}

TEST_CASE("an inexact sum has the same bits on every rank") {
  const auto runtime = start();
  const auto own = (at::arange(200000) * (runtime->rank() + 1.37)).sin().to(runtime->device());
  CHECK(same_on_all_ranks(*runtime, {runtime->all_reduce(own)}));
}

TEST_CASE("numbers, strings, unequal rows and strided tensors") {
  const auto runtime = start();
  const int rank = runtime->rank();
  const int size = runtime->size();
  constexpr std::int64_t kPastDouble = (std::int64_t{1} << 60) + 1;
  CHECK(runtime->all_reduce(rank + 1) == size * (size + 1) / 2);
  CHECK(runtime->all_reduce(rank + 0.5, Reduce::kMax) == size - 0.5);
  CHECK(runtime->all_gather(kPastDouble + rank).back() == kPastDouble + size - 1);
  CHECK(runtime->broadcast(rank * 10, size - 1) == (size - 1) * 10);
  CHECK(runtime->broadcast(std::string(rank + 1, '\0'), size - 1) == std::string(size, '\0'));
  const auto texts = runtime->all_gather(std::string(rank, 'x'));
  std::vector<at::Tensor> rows;
  for (int other = 0; other < size; ++other) {
    CHECK(texts.at(other) == std::string(other, 'x'));
    rows.push_back(at::full({other, 2}, other));
  }
  CHECK(distance(runtime->all_gather(rows[rank].to(runtime->device())), at::cat(rows)) == 0);

  const auto grid = at::ones({3, 4}, runtime->device());
  runtime->all_reduce_(grid.select(1, 2));
  CHECK(grid.sum().item<int>() == 9 + 3 * size);
  CHECK_ERROR(runtime->broadcast_(grid, size), "there is no rank");
}

TEST_CASE("a message goes round a ring") {
  const auto runtime = start();
  const int rank = runtime->rank();
  const int size = runtime->size();
  const auto message = at::zeros({300001}, runtime->device());
  if (size == 1) {
    CHECK_ERROR(runtime->send(message, 0), "itself");
    return;
  }
  if (rank > 0) runtime->receive_(message, rank - 1);
  runtime->send(message + 1, (rank + 1) % size);
  if (rank == 0) runtime->receive_(message, size - 1);
  CHECK(distance(message, at::full({300001}, rank == 0 ? size : rank)) == 0);
}

TEST_CASE("a message waits for a late receiver") {
  const auto runtime = start();
  const auto message = at::zeros({3}, runtime->device());
  if (runtime->rank() == 1) {
    runtime->send(message + 7, 0);
  } else if (runtime->rank() == 0 && runtime->size() > 1) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    runtime->receive_(message, 1);
    CHECK(distance(message, at::full({3}, 7)) == 0);
  }
  runtime->barrier();
}

TEST_CASE("subgroups") {
  const auto runtime = start();
  const auto group = runtime->split(runtime->rank() % 2);
  std::vector<int> members;
  for (int rank = runtime->rank() % 2; rank < runtime->size(); rank += 2) members.push_back(rank);
  CHECK(group.rank() == runtime->rank() / 2);
  CHECK(group.all_gather(runtime->rank()) == members);
  CHECK(group.all_reduce(at::ones({}, runtime->device())).item<int>() == std::ssize(members));
}

TEST_CASE("the c10d backend itself, with works that are waited for out of order") {
  const auto runtime = start();
  std::vector<at::Tensor> large{at::ones({500000}, runtime->device())};
  std::vector<at::Tensor> small{at::full({2}, 2.0, runtime->device())};
  const auto first = runtime->backend()->allreduce(large);
  runtime->backend()->allreduce(small)->wait();
  first->wait();
  CHECK(distance(large[0], at::full({500000}, runtime->size())) == 0);
  CHECK(distance(small[0], at::full({2}, 2 * runtime->size())) == 0);
}

TEST_CASE("ranks that part ways are named, and can go on") {
  const auto runtime = start();
  if (runtime->size() == 1) return;
  const bool is_odd_one = runtime->rank() == 1;
  const auto tensor = at::ones({is_odd_one ? 3 : 2});
  CHECK_ERROR(runtime->all_reduce(tensor), "rank 1: all_reduce of CPUFloatType[3] (sum)");
  CHECK_ERROR(is_odd_one ? runtime->barrier() : runtime->broadcast_(tensor), "rank 1: barrier");
  CHECK(runtime->all_reduce(1) == runtime->size());
}

TEST_SUITE_END();
