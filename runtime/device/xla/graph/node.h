#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>
#include <c10/util/accumulate.h>
#include <c10/util/intrusive_ptr.h>

#include <memory>

namespace xlaunch::detail::xla {

class Buffer;
struct Node;

using Type = c10::ScalarType;
using Dims = c10::SmallVector<std::int64_t, 5>;
using DimsRef = c10::IntArrayRef;

/// An array that never changes. It has no strides, and may not have been computed yet.
using Value = c10::intrusive_ptr<Node>;

/// StableHLO's operations, with their attributes in braces: each is a list of integers.
enum class Op : std::uint8_t {
  // These three have no inputs, and are in no trace.
  kBuffer,    // on the device
  kConstant,  // `bits` in every element, as part of the program
  kNumber,    // `bits` in every element, as an input of the program

  kIota,  // {dimension}

  // By element. An input has the result's shape, or no dimensions.
  kAbs,
  kNegate,
  kSign,
  kNot,
  kFloor,
  kCeil,
  kRoundNearestEven,
  kExponential,
  kExponentialMinusOne,
  kLog,
  kLogPlusOne,
  kLogistic,
  kTanh,
  kSqrt,
  kRsqrt,
  kSine,
  kCosine,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kRemainder,
  kPower,
  kAtan2,
  kMaximum,
  kMinimum,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRightArithmetic,
  kShiftRightLogical,
  kCompare,  // {Comparison}
  kSelect,
  kConvert,

  kBitcastConvert,
  kReshape,
  kTranspose,    // {permutation}
  kBroadcast,    // {the result's dimension for each of the input's}
  kSlice,        // {starts}, {limits}, {steps}
  kUpdateSlice,  // of an array and an update: {starts}
  kPad,          // of an array and a padding value: {low}, {high}, {interior}
  kConcatenate,  // {dimension}
  kReverse,      // {dimensions}

  // A combiner is kAdd, kMultiply, kMaximum, kMinimum, kAnd or kOr.
  kReduce,        // of an array and a first value: {combiner}, {dimensions}
  kReduceWindow,  // likewise: {combiner}, {window}, {strides}, {low}, {high}, {window dilations}
  kDot,           // {left batch}, {right batch}, {left contracting}, {right contracting}
  /// Of an input and a kernel: {strides}, {low}, {high}, {input dilations}, {kernel dilations},
  /// {feature groups, batch groups}, and then the dimensions: {the input's batch, feature,
  /// spatial...}, {the kernel's output feature, input feature, spatial...}, {the result's batch,
  /// feature, spatial...}.
  kConvolution,
  /// Of an array and indices, whose last dimension is the index vector: {offset dimensions},
  /// {collapsed slice dimensions}, {start index map}, {slice sizes}.
  kGather,
  /// Of an array, such indices, and updates: {combiner, or none to overwrite}, {update window
  /// dimensions}, {inserted window dimensions}, {scatter dimensions to operand dimensions}.
  kScatter,
  /// The int64 positions that sort an array stably, with NaN largest: {dimension}, {descending}.
  kArgsort,
  /// uint32 bits from Threefry, whose uint64[2] input is the key and the counter.
  kRandomBits,

  // Over all replicas, of a flat array. A second input is flat too, and must be computed before.
  kAllReduce,      // {combiner}
  kReduceScatter,  // {combiner}
  kAllGather,
};

enum class Comparison : std::uint8_t { kEq, kNe, kGe, kGt, kLe, kLt };

struct Node : c10::intrusive_ptr_target {
  Node(Op operation, Type element, DimsRef dims)
      : op(operation), type(element), shape(dims.begin(), dims.end()) {}

  [[nodiscard]] std::int64_t rank() const { return std::ssize(shape); }
  [[nodiscard]] std::int64_t elements() const { return c10::multiply_integers(shape); }
  [[nodiscard]] std::int64_t bytes() const {
    return elements() * static_cast<std::int64_t>(c10::elementSize(type));
  }
  [[nodiscard]] bool is_splat() const { return op == Op::kConstant || op == Op::kNumber; }
  [[nodiscard]] bool is_pending() const { return op > Op::kNumber; }
  [[nodiscard]] DimsRef attribute(std::size_t index) const {
    const std::int64_t* list = attributes.data();
    for (; index > 0; --index) list += *list + 1;
    return {list + 1, static_cast<std::size_t>(*list)};
  }

  Op op;
  Type type;
  Dims shape;
  c10::SmallVector<Value, 3> inputs;
  c10::SmallVector<std::int64_t, 6> attributes;  // each list follows its length
  std::uint64_t bits = 0;                        // one element of `type`, in the low bytes
  std::shared_ptr<Buffer> buffer;
  /// The buffer whose place in a tensor this has taken, and whose memory it could therefore reuse.
  /// Only compared, as that may be gone.
  const Node* replaces = nullptr;
  /// The launch that computed the buffer, counted from 1.
  std::int64_t launch = 0;

  // Scratch space for making a program.
  std::int64_t visit = 0;
  std::uint32_t position = 0;
  std::uint32_t uses = 0;
};

}  // namespace xlaunch::detail::xla
