#include "xlaunch/group.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <array>

#include "lib/base/text.h"
#include "runtime/comm/rows.h"
#include "runtime/data/batch_tracker.h"

namespace xlaunch {
namespace {

std::string describe(const at::Tensor& tensor) { return concat(tensor.toString(), tensor.sizes()); }

std::string describe(const at::Tensor& tensor, Reduce reduce) {
  constexpr std::array kNames = {"sum", "mean", "min", "max", "product"};
  const char* name = kNames.at(static_cast<std::size_t>(reduce));
  const bool is_sum = reduce == Reduce::kSum || reduce == Reduce::kMean;
  if (reduce == Reduce::kMean && c10::isIntegralType(tensor.scalar_type(), true)) {
    throw std::invalid_argument(
        "a mean needs floating-point values; convert them, or take the sum");
  }
  if (tensor.is_complex() && !is_sum) {
    throw std::invalid_argument(concat("complex values have a sum and a mean, but no ", name));
  }
  return concat(describe(tensor), " (", name, ')');
}

/// Runs `change` on a contiguous alias of the tensor, or on a copy that is then written back.
template <typename Change>
void in_place(const at::Tensor& tensor, const Change& change) {
  const at::Tensor target = tensor.detach();
  const at::Tensor dense = target.contiguous();
  change(dense);
  if (!dense.is_same(target)) target.copy_(dense);
}

}  // namespace

Group::Group(std::shared_ptr<detail::Communicator> ranks,
             std::shared_ptr<const detail::BatchTracker> batch_tracker)
    : ranks_(std::move(ranks)), batch_tracker_(std::move(batch_tracker)) {}

int Group::rank() const { return ranks_->rank(); }
int Group::size() const { return ranks_->size(); }
const std::string& Group::backend_name() const { return ranks_->data().capabilities().name; }
const c10::intrusive_ptr<c10d::Backend>& Group::backend() const {
  return ranks_->backend_for_program();
}

int Group::checked(int rank) const {
  if (rank < 0 || rank >= size()) {
    throw std::invalid_argument(
        concat("there is no rank ", rank, "; ranks go from 0 to ", size() - 1));
  }
  return rank;
}

void Group::barrier() const { ranks_->agree("barrier"); }

at::Tensor Group::all_reduce(const at::Tensor& tensor, Reduce reduce) const {
  at::Tensor result = tensor.detach().clone(at::MemoryFormat::Contiguous);
  all_reduce_(result, reduce);
  return result;
}

void Group::all_reduce_(const at::Tensor& tensor, Reduce reduce) const {
  const auto& channel = ranks_->channel_for(tensor);
  batch_tracker_->warn_of_ignored_filler("all_reduce");
  ranks_->agree("all_reduce of " + describe(tensor, reduce));
  // Gloo would add booleans up as bytes.
  if (tensor.scalar_type() == at::kBool && reduce == Reduce::kSum) reduce = Reduce::kMax;
  in_place(tensor, [&](const at::Tensor& dense) { channel.all_reduce(dense, reduce).wait(); });
}

double Group::reduce_number(double value, Reduce reduce) const {
  return all_reduce(at::full({}, value, at::kDouble), reduce).item<double>();
}

std::int64_t Group::reduce_number(std::int64_t value, Reduce reduce) const {
  return all_reduce(at::full({}, value, at::kLong), reduce).item<std::int64_t>();
}

void Group::broadcast_(const at::Tensor& tensor, int root) const {
  const auto& channel = ranks_->channel_for(tensor);
  ranks_->agree(concat("broadcast of ", describe(tensor), " from rank ", checked(root)));
  in_place(tensor, [&](const at::Tensor& dense) { channel.broadcast(dense, root).wait(); });
}

std::string Group::broadcast(const std::string& text, int root) const {
  const auto lengths = ranks_->agree(concat("broadcast of a string from rank ", checked(root)),
                                     {static_cast<double>(text.size())});
  const auto length = static_cast<std::int64_t>(lengths.at(root, 0));
  if (length == 0) return {};
  const at::Tensor bytes = at::empty({length}, at::kByte);
  auto* characters = static_cast<char*>(bytes.data_ptr());
  if (rank() == root) text.copy(characters, text.size());
  ranks_->control().broadcast(bytes, root).wait();
  return {characters, bytes.nbytes()};
}

at::Tensor Group::all_gather(const at::Tensor& tensor) const {
  batch_tracker_->warn_of_ignored_filler("all_gather");
  return gather_rows(*ranks_, tensor).rows;
}

at::Tensor Group::all_gather_with_grad(const at::Tensor& tensor) const {
  return gather_with_grad(ranks_, detail::rows_unless(batch_tracker_->acknowledge_filler(), tensor),
                          [batches = batch_tracker_] { return batches->loss_is_discarded; });
}

std::vector<std::string> Group::all_gather(const std::string& text) const {
  return ranks_->gather_texts("all_gather of strings", text);
}

std::vector<double> Group::gather_number(double value) const {
  const at::Tensor all = all_gather(at::full({}, value, at::kDouble));
  return {all.data_ptr<double>(), all.data_ptr<double>() + all.numel()};
}

std::vector<std::int64_t> Group::gather_number(std::int64_t value) const {
  const at::Tensor all = all_gather(at::full({}, value, at::kLong));
  return {all.data_ptr<std::int64_t>(), all.data_ptr<std::int64_t>() + all.numel()};
}

at::Tensor Group::reduce_scatter(const at::Tensor& tensor, Reduce reduce) const {
  const auto& channel = ranks_->channel_for(tensor);
  ranks_->agree("reduce_scatter of " + describe(tensor, reduce));
  if (tensor.dim() == 0 || tensor.size(0) % size() != 0) {
    throw std::invalid_argument(concat("reduce_scatter cannot cut ", describe(tensor), " into ",
                                       size(), " equal parts; pad its first dimension"));
  }
  if (tensor.scalar_type() == at::kBool && reduce == Reduce::kSum) reduce = Reduce::kMax;
  auto shape = tensor.sizes().vec();
  shape[0] /= size();
  at::Tensor part = at::empty(shape, tensor.options());
  channel.reduce_scatter(part, tensor.detach().contiguous(), reduce).wait();
  return part;
}

void Group::send(const at::Tensor& tensor, int to) const {
  if (checked(to) == rank()) throw std::invalid_argument("a rank cannot send to itself");
  const auto& channel = ranks_->channel_for(tensor);
  const at::Tensor dense = tensor.detach().contiguous();
  ranks_->announce_message(describe(tensor), to);
  channel.send(dense, to).wait();
}

void Group::receive_(const at::Tensor& tensor, int from) const {
  if (checked(from) == rank()) throw std::invalid_argument("a rank cannot receive from itself");
  const auto& channel = ranks_->channel_for(tensor);
  ranks_->expect_message(describe(tensor), from);
  in_place(tensor, [&](const at::Tensor& dense) { channel.receive(dense, from).wait(); });
}

Group Group::split(int color) const { return {ranks_->split(color), batch_tracker_}; }

}  // namespace xlaunch
