// The compiler's messages for what `prepare` does not take. Not part of the API.
#pragma once

#include "xlaunch/detail/erased_data.h"
#include "xlaunch/detail/module_pointer.h"
#include "xlaunch/loader.h"
#include "xlaunch/model.h"
#include "xlaunch/optimizer.h"

namespace xlaunch::detail {

template <typename T>
concept MutableModule = AnyModule<T> && requires(T&& module) {
  requires !std::is_const_v<typename decltype(module_pointer(
      std::forward<T>(module)))::element_type>;
};

template <typename T, typename Base>
concept NamedAndMutable =
    std::is_lvalue_reference_v<T> && std::convertible_to<std::remove_reference_t<T>*, Base*>;

/// What `prepare` takes with nothing beside it.
template <typename T>
concept PreparedAlone = MutableModule<T> || NamedAndMutable<T, torch::optim::Optimizer> ||
                        std::convertible_to<T, torch::optim::ReduceLROnPlateauScheduler&>;

template <typename T>
concept AnyOptions = std::convertible_to<T, DdpOptions> || std::convertible_to<T, LoaderOptions>;

template <typename T, typename Base>
concept IsOrPointsTo = std::derived_from<std::remove_cvref_t<T>, Base> || requires(T& pointer) {
  requires std::derived_from<std::remove_cvref_t<decltype(*pointer)>, Base>;
};

template <typename T>
concept PointsToDataset =
    requires(T& pointer) { requires AnyDataset<std::remove_cvref_t<decltype(*pointer)>>; };

template <typename T>
concept PointsToTorchLoader = requires(T& pointer) { requires TorchLoader<decltype(*pointer)>; };

template <typename...>
constexpr bool kNever = false;

struct NotPrepared {};

/// Its type is deduced, so that its message comes before the errors that follow from it.
template <typename T>
auto refuse_to_prepare() {
  if constexpr (TorchLoader<T> || PointsToTorchLoader<T>) {
    static_assert(kNever<T>,
                  "prepare() takes the data set, and makes the loader: "
                  "prepare(dataset, {.global_batch_size = 64}), with no make_data_loader");
  } else if constexpr (AnyDataset<std::remove_cvref_t<T>>) {
    static_assert(kNever<T>,
                  "prepare() takes a data set with its options: "
                  "prepare(dataset, {.global_batch_size = 64})");
  } else if constexpr (PointsToDataset<T>) {
    static_assert(kNever<T>,
                  "prepare() takes a data set, not a pointer to one: "
                  "prepare(*dataset, {.global_batch_size = 64})");
  } else if constexpr (IsOrPointsTo<T, torch::optim::Optimizer>) {
    static_assert(
        kNever<T>,
        "prepare() takes an optimizer alone, as a variable that is not const and outlives "
        "the result: prepare(adamw), or prepare(*pointer)");
  } else if constexpr (IsOrPointsTo<T, torch::optim::LRScheduler> ||
                       IsOrPointsTo<T, torch::optim::ReduceLROnPlateauScheduler>) {
    static_assert(kNever<T>,
                  "prepare() takes no scheduler but a ReduceLROnPlateauScheduler variable; give "
                  "any other to the prepared optimizer: optimizer.set_schedule(scheduler)");
  } else if constexpr (IsOrPointsTo<T, torch::nn::Module>) {
    static_assert(kNever<T>,
                  "prepare() takes a module that is not const, as a variable, a holder or a "
                  "std::shared_ptr: prepare(net), or prepare(*pointer)");
  } else {
    static_assert(kNever<T>,
                  "prepare() takes a module, an optimizer, a ReduceLROnPlateauScheduler, or a "
                  "torch::data data set with its options");
  }
  return NotPrepared();
}

}  // namespace xlaunch::detail
