#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "xlaunch/reduce.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace xlaunch {

namespace detail {
class BatchTracker;
class Communicator;

template <typename T>
concept Number = std::is_arithmetic_v<T>;
template <Number T>
using Widened = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;
}  // namespace detail

/// A set of ranks. Every member makes the same collective calls in the same order; ranks that do
/// not get an error that says who called what. Tensors may be on the rank's device or on the CPU.
class Group {
 public:
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] bool is_main() const { return rank() == 0; }

  void barrier() const;

  /// As in libtorch, the name with an underscore works in place. None of these records gradients.
  [[nodiscard]] at::Tensor all_reduce(const at::Tensor& tensor, Reduce reduce = Reduce::kSum) const;
  void all_reduce_(const at::Tensor& tensor, Reduce reduce = Reduce::kSum) const;
  template <detail::Number T>
  [[nodiscard]] T all_reduce(T value, Reduce reduce = Reduce::kSum) const {
    return static_cast<T>(reduce_number(static_cast<detail::Widened<T>>(value), reduce));
  }

  /// Every rank gets the value of `root`.
  void broadcast_(const at::Tensor& tensor, int root = 0) const;
  [[nodiscard]] std::string broadcast(const std::string& text, int root = 0) const;
  template <detail::Number T>
  [[nodiscard]] T broadcast(T value, int root = 0) const {
    return all_gather(value)[checked(root)];
  }

  /// The ranks' tensors joined along the first dimension, whose length may differ.
  [[nodiscard]] at::Tensor all_gather(const at::Tensor& tensor) const;
  [[nodiscard]] std::vector<std::string> all_gather(const std::string& text) const;
  template <detail::Number T>
  [[nodiscard]] std::vector<T> all_gather(T value) const {
    const auto values = gather_number(static_cast<detail::Widened<T>>(value));
    return std::vector<T>(values.begin(), values.end());
  }
  /// Like `all_gather`, but gradients flow back to the rank that each row came from, and a filler
  /// batch gives no rows. Every rank's loss must depend on the result.
  [[nodiscard]] at::Tensor all_gather_with_grad(const at::Tensor& tensor) const;

  /// This rank's equal share of the rows of the reduced tensor.
  [[nodiscard]] at::Tensor reduce_scatter(const at::Tensor& tensor,
                                          Reduce reduce = Reduce::kSum) const;

  /// `send` may block until the other rank receives, into a tensor of the same shape and type.
  void send(const at::Tensor& tensor, int to) const;
  void receive_(const at::Tensor& tensor, int from) const;

  /// The group of the ranks that give the same colour.
  [[nodiscard]] Group split(int color) const;

  /// "shm", "shm+gloo", "gloo", "nccl", or an adopted backend's name.
  [[nodiscard]] const std::string& backend_name() const;
  [[nodiscard]] const c10::intrusive_ptr<c10d::Backend>& backend() const;

 protected:
  Group(std::shared_ptr<detail::Communicator> ranks,
        std::shared_ptr<const detail::BatchTracker> batch_tracker);

 private:
  [[nodiscard]] int checked(int rank) const;
  [[nodiscard]] double reduce_number(double value, Reduce reduce) const;
  [[nodiscard]] std::int64_t reduce_number(std::int64_t value, Reduce reduce) const;
  [[nodiscard]] std::vector<double> gather_number(double value) const;
  [[nodiscard]] std::vector<std::int64_t> gather_number(std::int64_t value) const;

  std::shared_ptr<detail::Communicator> ranks_;
  std::shared_ptr<const detail::BatchTracker> batch_tracker_;
};

}  // namespace xlaunch
