#include "runtime/comm/shm/reductions.h"

#include <algorithm>
#include <type_traits>

#include "lib/base/text.h"

namespace xlaunch::detail::shm {
namespace {

template <Reduce kReduce, typename T>
T combine(T a, T b) {
  if constexpr (kReduce == Reduce::kMin || kReduce == Reduce::kMax) {
    const bool is_nan = b != b;  // NOLINT(misc-redundant-expression): NaN wins, as in libtorch
    return is_nan || (kReduce == Reduce::kMin ? b < a : b > a) ? b : a;
  } else if constexpr (std::is_same_v<T, bool>) {
    return kReduce == Reduce::kProduct ? a && b : a || b;
  } else {
    return static_cast<T>(kReduce == Reduce::kProduct ? a * b : a + b);
  }
}

template <Reduce kReduce, typename T, typename Wide>
void apply(std::byte* out, std::span<const std::byte* const> inputs, std::size_t elements) {
  constexpr std::size_t kBlock = 1024;  // stays in the first-level cache
  std::array<Wide, kBlock> block;
  for (std::size_t start = 0; start < elements; start += kBlock) {
    const std::size_t count = std::min(kBlock, elements - start);
    std::copy_n(reinterpret_cast<const T*>(inputs.front()) + start, count, block.begin());
    for (const std::byte* input : inputs.subspan(1)) {
      const T* values = reinterpret_cast<const T*>(input) + start;
      for (std::size_t i = 0; i < count; ++i)
        block[i] = combine<kReduce, Wide>(block[i], values[i]);
    }
    if constexpr (kReduce == Reduce::kMean) {
      for (std::size_t i = 0; i < count; ++i) block[i] /= static_cast<Wide>(inputs.size());
    }
    std::copy_n(block.begin(), count, reinterpret_cast<T*>(out) + start);
  }
}

/// The gradients' case, in one pass and with the widest vectors that the processor has.
#ifdef __x86_64__
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void add_floats(float* out, const float* a, const float* b, std::size_t count) {
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) out[i] = a[i] + b[i];
}

void sum_floats(std::byte* out, std::span<const std::byte* const> inputs, std::size_t elements) {
  if (inputs.size() != 2) {
    apply<Reduce::kSum, float, float>(out, inputs, elements);
    return;
  }
  add_floats(reinterpret_cast<float*>(out), reinterpret_cast<const float*>(inputs[0]),
             reinterpret_cast<const float*>(inputs[1]), elements);
}

template <typename T, typename Wide = T>
Reduction select(Reduce reduce) {
  switch (reduce) {
    case Reduce::kSum:
      return {sizeof(T), apply<Reduce::kSum, T, Wide>};
    case Reduce::kProduct:
      return {sizeof(T), apply<Reduce::kProduct, T, Wide>};
    case Reduce::kMin:
      return {sizeof(T), apply<Reduce::kMin, T, Wide>};
    case Reduce::kMax:
      return {sizeof(T), apply<Reduce::kMax, T, Wide>};
    case Reduce::kMean:
      if constexpr (std::is_floating_point_v<Wide>) {
        return {sizeof(T), apply<Reduce::kMean, T, Wide>};
      }
  }
  throw std::invalid_argument("a mean needs a floating-point tensor");
}

}  // namespace

Reduction reduction_for(c10::ScalarType type, Reduce reduce) {
  if (c10::isComplexType(type) && (reduce == Reduce::kSum || reduce == Reduce::kMean)) {
    type = c10::toRealValueType(type);
  }
  switch (type) {
    case c10::kFloat:
      return reduce == Reduce::kSum ? Reduction{sizeof(float), sum_floats} : select<float>(reduce);
    case c10::kDouble:
      return select<double>(reduce);
    case c10::kHalf:
      return select<c10::Half, float>(reduce);
    case c10::kBFloat16:
      return select<c10::BFloat16, float>(reduce);
    case c10::kLong:
      return select<std::int64_t>(reduce);
    case c10::kInt:
      return select<std::int32_t>(reduce);
    case c10::kShort:
      return select<std::int16_t>(reduce);
    case c10::kChar:
      return select<std::int8_t>(reduce);
    case c10::kByte:
      return select<std::uint8_t>(reduce);
    case c10::kBool:
      return select<bool>(reduce);
    default:
      throw std::invalid_argument(
          concat("this reduction does not take tensors of ", type, "; convert them first"));
  }
}

}  // namespace xlaunch::detail::shm
