#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/comm/channel.h"

namespace xlaunch::detail {

/// How a group's channels are built; its subgroups inherit it.
struct GroupOptions {
  std::string backend = "auto";  // the setting
  std::shared_ptr<Device> device;
  int node_rank = 0;
  std::string master_addr;  // empty when unknown
  StatusPage status;
  bool has_launcher = false;  // which ends a wait that lasts too long
  std::chrono::duration<double> join_timeout{};
};

/// The numbers that each rank gave to `Communicator::agree`.
class RankValues {
 public:
  RankValues(std::vector<double> values, int ranks) : values_(std::move(values)), ranks_(ranks) {}

  [[nodiscard]] double at(int rank, std::size_t index) const {
    return values_[rank * (values_.size() / ranks_) + index];
  }
  [[nodiscard]] double sum(std::size_t index) const;
  [[nodiscard]] double max(std::size_t index) const;
  [[nodiscard]] bool same(std::size_t index) const;

 private:
  std::vector<double> values_;
  int ranks_;
};

/// A group of ranks, with a channel for tensors on the device, and one on the CPU for the small
/// things that they agree on, which therefore never wait for a GPU.
class Communicator {
 public:
  static std::shared_ptr<Communicator> connect(const Rendezvous& rendezvous,
                                               const GroupOptions& options);
  /// Sends tensors through a backend of the program's own.
  static std::shared_ptr<Communicator> adopt(const Channel& data, const Rendezvous& rendezvous,
                                             const GroupOptions& options);
  Communicator(Channel data, Channel control, Rendezvous rendezvous, GroupOptions options);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// Unless it was closed, the run is failing, and the device's collectives are abandoned.
  ~Communicator();

  [[nodiscard]] int rank() const { return rendezvous_.rank; }
  [[nodiscard]] int size() const { return rendezvous_.size; }
  [[nodiscard]] Device& device() const { return *options_.device; }
  [[nodiscard]] const Channel& data() const { return data_; }
  /// For the program's own calls. The launcher does not see those, so they need a time-out.
  [[nodiscard]] const c10::intrusive_ptr<c10d::Backend>& backend_for_program() const;
  /// Another rank may come to it only once a collective on the device has ended, so those start.
  [[nodiscard]] const Channel& control() const {
    device().start_collectives();
    return control_;
  }
  [[nodiscard]] const Channel& channel_for(const at::Tensor& tensor) const;

  /// Waits for all ranks, and throws MismatchError unless all give the same `action`. Every
  /// sequence of collectives opens with this, as ranks that diverge would otherwise hang or mix
  /// their data up. All ranks must give the same count of numbers.
  RankValues agree(std::string_view action, std::span<const double> numbers = {}) const;
  RankValues agree(std::string_view action, std::initializer_list<double> numbers) const {
    return agree(action, std::span(numbers.begin(), numbers.size()));
  }
  /// For a subgroup that has agreements of its own. From now on `agree` meets that first, as a rank
  /// that waits there and one that waits here would otherwise never learn of each other.
  void meet_first_in(std::shared_ptr<Communicator> subgroup);
  /// How many times `agree` has been called.
  [[nodiscard]] std::int64_t agreements() const { return agreements_; }
  /// Goes into the error of ranks that diverge.
  void note_updates(std::int64_t updates);
  /// From now on the launcher does not see this group's agreements, so it takes none for a hang.
  void hide_agreements();
  /// Every rank's text, given that `lengths.at(rank, index)` is its length.
  [[nodiscard]] std::vector<std::string> gather_texts(const std::string& text,
                                                      const RankValues& lengths,
                                                      std::size_t index) const;
  [[nodiscard]] std::vector<std::string> gather_texts(std::string_view action,
                                                      const std::string& text) const;

  /// Throws MismatchError, naming the first difference, unless all ranks give the same lines.
  void require_same(const std::string& what, const std::vector<std::string>& lines) const;

  /// What `agree` is to a collective, these are to a message between two ranks.
  void announce_message(std::string_view contents, int to) const;
  void expect_message(std::string_view contents, int from) const;

  /// Runs `work`, then waits for all ranks to have run theirs, for however long that takes.
  void long_work(const std::function<void()>& work);

  /// The ranks that gave the same colour, in their present order.
  std::shared_ptr<Communicator> split(int color);
  /// The same ranks on the CPU, for another thread. The launcher does not see its waits.
  std::shared_ptr<Communicator> side_group();
  /// For a run that ends well: lets the device work of this group and its subgroups finish.
  void close();

 private:
  struct CallHeader;
  [[nodiscard]] CallHeader header_for(std::string_view action) const;
  /// Throws MismatchError unless all have the same hash.
  [[nodiscard]] std::vector<CallHeader> exchange_headers(const CallHeader& mine,
                                                         std::string_view label) const;

  Channel data_;
  Channel control_;
  Rendezvous rendezvous_;
  GroupOptions options_;
  bool owns_backend_ = true;  // not once it is closed, or if it is the program's own
  int splits_ = 0;
  mutable std::int64_t agreements_ = 0;
  std::int64_t updates_ = 0;
  int rank_in_errors_ = rendezvous_.rank;
  std::shared_ptr<Communicator> met_first_;
  std::shared_ptr<Communicator> heartbeat_;
  std::vector<std::shared_ptr<Communicator>> device_subgroups_;
};

}  // namespace xlaunch::detail
