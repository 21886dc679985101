#pragma once

#include <c10/core/Event.h>

#include <memory>

namespace xlaunch::detail {

/// A point in a device's stream, which any thread may use. c10::Event by itself makes a context on
/// the thread's current device, and on a new thread that is GPU 0 whatever the rank.
class Event {
 public:
  /// After all that this thread's stream on the device holds.
  explicit Event(c10::Device device);

  [[nodiscard]] c10::Stream stream() const { return stream_; }
  [[nodiscard]] bool is_reached() const;
  void block_host() const;
  void block_stream(c10::Stream stream) const;

 private:
  c10::Stream stream_;
  std::shared_ptr<c10::Event> event_;
};

}  // namespace xlaunch::detail
