#pragma once

#include "runtime/data/cursor.h"
#include "runtime/device.h"
#include "xlaunch/loader.h"

namespace xlaunch::detail {

/// A batch on its way to the device.
struct Delivery {
  Delivery(std::any host_batch, BatchPlace batch_place, BatchVisitor visit, c10::Device device)
      : batch(std::move(host_batch)), place(batch_place), upload(device) {
    visit(batch, [this](at::Tensor& tensor) { upload.start(tensor); });
  }

  std::any batch;
  BatchPlace place;
  Upload upload;
};

/// Where a loader's batches come from.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  /// Nothing once the epoch is over; `start` comes next then.
  virtual std::optional<Delivery> next() = 0;
  virtual void start(std::int64_t epoch) = 0;
  /// Whether the epoch is known to have no more batches.
  [[nodiscard]] virtual bool is_used_up() const { return false; }
  /// Nothing if that is unknown.
  [[nodiscard]] virtual std::optional<std::int64_t> updates_per_epoch() const = 0;
};

/// Both are collective.
std::unique_ptr<Source> open_dataset(const Job& job, SizedData data, const LoaderOptions& options);
std::unique_ptr<Source> open_stream(const Job& job, StreamedData data);

}  // namespace xlaunch::detail
