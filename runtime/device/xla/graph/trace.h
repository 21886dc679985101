#pragma once

#include <span>

#include "runtime/device/xla/graph/program.h"

namespace xlaunch::detail::xla {

/// The operations that have been recorded and not yet launched. One thread may use it at a time.
class Trace {
 public:
  /// While it lives, the builder adds to that trace.
  class Scope {
   public:
    explicit Scope(Trace& trace);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Trace* outer_;
  };
  static Trace& current();

  void add(const Value& node);
  void add_check(Value is_true, const char* message);
  /// Before the first collective: a buffer of one fp32 element, for that to come after.
  void start_order(Value token) { token_ = std::move(token); }
  /// Of a flat array. It runs after the last one, and even if nothing here uses its result.
  Value add_collective(Op op, std::optional<Op> combiner, const Value& input,
                       std::int64_t replicas);

  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  [[nodiscard]] bool is_empty() const { return nodes_.empty() && checks_.empty(); }
  /// Whether more than that many bytes of new uploads live only because the trace reads them.
  [[nodiscard]] bool holds_more_than(std::int64_t bytes);
  /// The name of its first, if it has any.
  [[nodiscard]] std::string_view collective() const;

  struct Finished {
    Program program;
    /// The positions of the buffers that something outside the trace still holds.
    std::vector<std::int64_t> kept;
    /// If there are any, the last output has a flag for each, which is false if it applies.
    std::vector<const char*> errors;
  };
  /// The program whose outputs are the values that something outside the trace holds.
  Finished finish();
  /// Puts the buffers in place of that program's outputs, and empties the trace.
  void resolve(const Program& program, std::span<const std::shared_ptr<Buffer>> outputs,
               std::int64_t launch);

 private:
  void remove_unused();

  std::vector<Value> nodes_;
  std::vector<Value> uploads_;  // that no program has read yet
  std::int64_t upload_bytes_ = 0;
  bool has_new_upload_ = false;
  std::vector<Value> collectives_;
  /// Made from the last collective, as a plugin may run independent programs in any order.
  Value token_;
  std::int64_t replicas_ = 1;
  std::vector<Value> checks_;
  std::vector<const char*> errors_;
  Value flags_;
  std::int64_t visits_ = 0;
};

}  // namespace xlaunch::detail::xla
