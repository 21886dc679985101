#include "runtime/comm/communicator.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "lib/base/text.h"
#include "runtime/comm/error.h"
#include "runtime/device/open.h"

namespace xlaunch::detail {

/// The same size whatever the action, so that even ranks that disagree exchange it safely.
struct Communicator::CallHeader {
  std::size_t action_hash;
  std::array<char, 184> action;
  std::array<double, 16> numbers;
  std::int64_t updates;
  std::int64_t rank;
};

namespace {

/// A copy, as a backend may still hold the tensor after an error.
template <typename Item>
at::Tensor tensor_of(std::span<const Item> items) {
  at::Tensor tensor = at::empty({static_cast<std::int64_t>(items.size_bytes())}, at::kByte);
  std::memcpy(tensor.data_ptr(), items.data(), items.size_bytes());
  return tensor;
}

template <typename Item>
std::vector<Item> gather(const Channel& channel, std::span<const Item> mine,
                         std::string_view label) {
  const at::Tensor part = tensor_of(mine);
  const at::Tensor whole = part.new_empty({part.numel() * channel.size()});
  channel.all_gather(whole, part, label).wait();
  const auto* first = static_cast<const Item*>(whole.const_data_ptr());
  return {first, first + mine.size() * channel.size()};
}

}  // namespace

double RankValues::sum(std::size_t index) const {
  double total = 0;
  for (int rank = 0; rank < ranks_; ++rank) total += at(rank, index);
  return total;
}

double RankValues::max(std::size_t index) const {
  double largest = at(0, index);
  for (int rank = 1; rank < ranks_; ++rank) largest = std::max(largest, at(rank, index));
  return largest;
}

bool RankValues::same(std::size_t index) const {
  for (int rank = 1; rank < ranks_; ++rank) {
    if (at(rank, index) != at(0, index)) return false;
  }
  return true;
}

Communicator::Communicator(Channel data, Channel control, Rendezvous rendezvous,
                           GroupOptions options)
    : data_(std::move(data)),
      control_(std::move(control)),
      rendezvous_(std::move(rendezvous)),
      options_(std::move(options)) {}

Communicator::~Communicator() {
  if (!owns_backend_ || !device().capabilities.is_asynchronous) return;
  try {
    data_.abort();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the cause is reported already
  }
}

const c10::intrusive_ptr<c10d::Backend>& Communicator::backend_for_program() const {
  // An adopted backend keeps its own time-out.
  if (owns_backend_ && data_.capabilities().timeout == BackendCapabilities::Timeout::kPerGroup)
    data_.set_backend_timeout(rendezvous_.timeout);
  return data_.backend();
}

const Channel& Communicator::channel_for(const at::Tensor& tensor) const {
  if (tensor.device() == device().id) return data_;
  if (tensor.is_cpu()) return control();
  throw std::invalid_argument(concat("this rank communicates tensors on ", device().id,
                                     " or the CPU, not on ", tensor.device()));
}

Communicator::CallHeader Communicator::header_for(std::string_view action) const {
  CallHeader header{.action_hash = std::hash<std::string_view>{}(action),
                    .updates = updates_,
                    .rank = rank_in_errors_};
  action.copy(header.action.data(), header.action.size() - 1);
  return header;
}

std::vector<Communicator::CallHeader> Communicator::exchange_headers(const CallHeader& mine,
                                                                     std::string_view label) const {
  auto headers = gather<CallHeader>(control(), {&mine, 1}, label);
  const auto all_share = [&](auto field) {
    return std::ranges::count(headers, mine.*field, field) == size();
  };
  if (all_share(&CallHeader::action_hash)) return headers;
  const bool counts_differ = !all_share(&CallHeader::updates);
  std::vector<std::string> actions;
  std::vector<int> ranks;
  for (const CallHeader& header : headers) {
    ranks.push_back(static_cast<int>(header.rank));
    std::string& action = actions.emplace_back(header.action.data());
    if (counts_differ) action += concat(", after ", header.updates, " update(s)");
  }
  throw MismatchError("every rank must make the same collective calls, but they have reached",
                      actions, counts_differ ? kSkipTogether : "", ranks);
}

RankValues Communicator::agree(std::string_view action, std::span<const double> numbers) const {
  ++agreements_;
  if (size() == 1) return {{numbers.begin(), numbers.end()}, 1};
  CallHeader mine = header_for(action);
  mine.action_hash += numbers.size();
  const bool numbers_fit = numbers.size() <= mine.numbers.size();
  if (numbers_fit) std::ranges::copy(numbers, mine.numbers.begin());

  const std::string_view label = action.substr(0, action.find(" of "));
  if (met_first_) {
    CallHeader any_call = mine;
    any_call.action_hash = 0;  // calls of this group are compared below, where all ranks see them
    (void)met_first_->exchange_headers(any_call, label);
  }
  const auto headers = exchange_headers(mine, label);
  if (!numbers_fit) return {gather(control(), numbers, label), size()};
  std::vector<double> values;
  for (const CallHeader& header : headers) {
    std::copy_n(header.numbers.begin(), numbers.size(), std::back_inserter(values));
  }
  return {std::move(values), size()};
}

void Communicator::meet_first_in(std::shared_ptr<Communicator> subgroup) {
  if (subgroup->size() == 1) return;
  subgroup->rank_in_errors_ = rank_in_errors_;
  met_first_ = std::move(subgroup);
}

void Communicator::note_updates(std::int64_t updates) {
  updates_ = updates;
  if (met_first_) met_first_->updates_ = updates;
}

void Communicator::hide_agreements() {
  for (Communicator* group : {this, met_first_.get()}) {
    if (group == nullptr) continue;
    Channel& control = group->control_;
    control = {control.backend(), StatusPage::attach("")};
    // The launcher cannot end a wait that it does not see.
    if (control.capabilities().timeout == BackendCapabilities::Timeout::kPerGroup)
      control.set_backend_timeout(rendezvous_.timeout);
  }
}

std::vector<std::string> Communicator::gather_texts(const std::string& text,
                                                    const RankValues& lengths,
                                                    std::size_t index) const {
  const auto longest = static_cast<std::size_t>(lengths.max(index));
  if (longest == 0 || size() == 1) return std::vector<std::string>(size(), text);
  std::string padded = text;
  padded.resize(longest);
  const auto all = gather<char>(control(), padded, "all_gather");
  std::vector<std::string> texts;
  texts.reserve(size());
  for (int rank = 0; rank < size(); ++rank) {
    texts.emplace_back(&all[rank * longest], static_cast<std::size_t>(lengths.at(rank, index)));
  }
  return texts;
}

std::vector<std::string> Communicator::gather_texts(std::string_view action,
                                                    const std::string& text) const {
  return gather_texts(text, agree(action, {static_cast<double>(text.size())}), 0);
}

void Communicator::require_same(const std::string& what,
                                const std::vector<std::string>& lines) const {
  const std::string text = join(lines, "\n");
  const auto hash = static_cast<std::uint32_t>(std::hash<std::string>{}(text));
  if (agree("the comparison of " + what, {static_cast<double>(hash)}).same(0)) return;

  std::vector<std::vector<std::string>> all;
  for (const auto& theirs : gather_texts("the comparison of " + what, text)) {
    all.push_back(xlaunch::split(theirs, '\n'));
  }
  std::size_t first = SIZE_MAX;
  for (const auto& theirs : all) {
    if (theirs == all.front()) continue;
    const auto differs = std::ranges::mismatch(theirs, all.front()).in1;
    first = std::min<std::size_t>(first, differs - theirs.begin());
  }
  std::vector<std::string> differences;
  differences.reserve(all.size());
  for (const auto& theirs : all)
    differences.push_back(first < theirs.size() ? theirs[first] : "no more");
  throw MismatchError(concat("the ranks have different ", what, "; the first difference is"),
                      differences);
}

void Communicator::announce_message(std::string_view contents, int to) const {
  const CallHeader header = header_for(contents);
  control().send(tensor_of<CallHeader>({&header, 1}), to).wait();
}

void Communicator::expect_message(std::string_view contents, int from) const {
  const at::Tensor bytes = at::empty({sizeof(CallHeader)}, at::kByte);
  control().receive(bytes, from).wait();
  const auto& sent = *static_cast<const CallHeader*>(bytes.const_data_ptr());
  if (sent.action_hash != header_for(contents).action_hash) {
    throw std::invalid_argument(concat("rank ", from, " sends ", sent.action.data(), ", but rank ",
                                       rank(), " receives into ", contents));
  }
}

std::shared_ptr<Communicator> Communicator::split(int color) {
  const RankValues colors = agree("split", {static_cast<double>(color)});
  Rendezvous rendezvous{with_prefix(concat("split", splits_++, '/', color), rendezvous_.store), 0,
                        0, rendezvous_.timeout};
  for (int other = 0; other < size(); ++other) {
    if (colors.at(other, 0) != color) continue;
    if (other == rank()) rendezvous.rank = rendezvous.size;
    ++rendezvous.size;
  }
  auto group = connect(rendezvous, options_);
  agree("the end of split");  // rank 0 serves the store, and may not leave while others use it
  if (device().capabilities.is_asynchronous) device_subgroups_.push_back(group);
  return group;
}

std::shared_ptr<Communicator> Communicator::side_group() {
  agree("the start of a thread's group");
  Rendezvous rendezvous = rendezvous_;
  rendezvous.store = with_prefix(concat("side", splits_++), rendezvous_.store);
  GroupOptions options = options_;
  options.device = host_device();
  options.backend = control_.capabilities().uses_shared_memory ? "auto" : "gloo";
  options.status = StatusPage::attach("");  // the page has one writer
  options_.status.enter_collective("start-up");
  auto group = connect(rendezvous, options);
  options_.status.leave_collective();
  return group;
}

void Communicator::close() {
  for (const auto& group : device_subgroups_) group->close();
  if (std::exchange(owns_backend_, false)) data_.close();
}

}  // namespace xlaunch::detail
