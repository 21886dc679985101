#include "runtime/device/xla/graph/trace.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "runtime/device/xla/graph/builder.h"

namespace xlaunch::detail::xla {
namespace {

thread_local Trace* current_trace = nullptr;

std::size_t holders_of(Node& node) { return c10::raw::intrusive_ptr::use_count(&node); }

void append_to_key(const Node& node, std::vector<std::int64_t>& key) {
  key.push_back(static_cast<std::int64_t>(node.op) + 256 * static_cast<std::int64_t>(node.type) +
                65536 * node.rank());
  for (const std::int64_t size : node.shape) key.push_back(size);
  if (node.op == Op::kConstant) key.push_back(static_cast<std::int64_t>(node.bits));
  if (!node.is_pending()) return;
  key.push_back(std::ssize(node.attributes));
  for (const std::int64_t value : node.attributes) key.push_back(value);
  key.push_back(std::ssize(node.inputs));
  for (const Value& input : node.inputs) key.push_back(input->position);
}

void add_parameter(Node& node, Program& program) {
  if (node.op == Op::kBuffer) program.buffers.push_back(&node);
  if (node.op != Op::kNumber) return;
  const auto list = std::ranges::find(program.numbers, node.type,
                                      [](const auto& numbers) { return numbers.front()->type; });
  (list == program.numbers.end() ? program.numbers.emplace_back() : *list).push_back(&node);
}

/// Gives an output the memory of the buffer that it replaces. Each launch says where it may not.
void choose_donations(Trace::Finished& finished) {
  Program& program = finished.program;
  std::unordered_map<const Node*, std::int64_t> replacements;
  for (std::int64_t index = 0; index < std::ssize(program.outputs); ++index)
    replacements.emplace(program.outputs[index]->replaces, index);
  program.donations.assign(program.buffers.size(), -1);
  for (std::int64_t index = 0; index < std::ssize(program.buffers); ++index) {
    Node& buffer = *program.buffers[index];
    if (holders_of(buffer) > buffer.uses) finished.kept.push_back(index);
    if (const auto found = replacements.find(&buffer); found != replacements.end()) {
      const Node& output = *program.outputs[found->second];
      if (output.type == buffer.type && output.shape == buffer.shape)
        program.donations[index] = found->second;
    }
  }
}

}  // namespace

Trace::Scope::Scope(Trace& trace) : outer_(std::exchange(current_trace, &trace)) {}
Trace::Scope::~Scope() { current_trace = outer_; }

Trace& Trace::current() {
  TORCH_INTERNAL_ASSERT(current_trace != nullptr, "this thread is in no XLA trace");
  return *current_trace;
}

void Trace::add(const Value& node) {
  constexpr std::int64_t kInUploads = -1;
  for (const Value& input : node->inputs) {
    if (input->op != Op::kBuffer || input->visit > 0) continue;
    ++input->uses;
    if (std::exchange(input->visit, kInUploads) == kInUploads) continue;
    uploads_.push_back(input);
    upload_bytes_ += input->bytes();
    has_new_upload_ = true;
  }
  nodes_.push_back(node);
}

bool Trace::holds_more_than(std::int64_t bytes) {
  if (upload_bytes_ <= bytes || !std::exchange(has_new_upload_, false)) return false;
  for (const Value& upload : uploads_) {
    if (upload.use_count() == upload->uses + 1) bytes -= upload->bytes();
  }
  return bytes < 0;
}

void Trace::add_check(Value is_true, const char* message) {
  checks_.push_back(std::move(is_true));
  errors_.push_back(message);
}

Value Trace::add_collective(Op op, std::optional<Op> combiner, const Value& input,
                            std::int64_t replicas) {
  std::int64_t length = input->elements();
  if (op == Op::kAllGather) length *= replicas;
  if (op == Op::kReduceScatter) length /= replicas;
  Value node = c10::make_intrusive<Node>(op, input->type, length);
  node->inputs.push_back(input);
  if (token_) node->inputs.push_back(token_);
  if (combiner) node->attributes = {1, static_cast<std::int64_t>(*combiner)};
  replicas_ = replicas;
  add(node);
  token_ = convert(narrow(node, 0, 0, 1), c10::kFloat);
  return collectives_.emplace_back(std::move(node));
}

std::string_view Trace::collective() const {
  if (collectives_.empty()) return {};
  if (collectives_.front()->op == Op::kAllReduce) return "all_reduce";
  return collectives_.front()->op == Op::kAllGather ? "all_gather" : "reduce_scatter";
}

void Trace::remove_unused() {
  // Backwards, so that a node goes after all that use it.
  for (Value& node : std::views::reverse(nodes_)) {
    if (node.use_count() == 1) node.reset();
  }
  std::erase_if(nodes_, [](const Value& node) { return !node; });
}

Trace::Finished Trace::finish() {
  if (!checks_.empty()) {
    const Scope scope(*this);
    std::vector<Value> parts;
    if (flags_) parts.push_back(flags_);  // of a program that could not be launched
    for (const Value& check : std::exchange(checks_, {})) parts.push_back(reshape(check, 1));
    // By an operation of its own, so that it is the last output.
    flags_ = unary(Op::kNot, unary(Op::kNot, concatenate(parts, 0)));
  }
  // One that only unused nodes read may come into a later trace as new.
  for (const Value& upload : std::exchange(uploads_, {})) upload->visit = upload->uses = 0;
  upload_bytes_ = 0;
  remove_unused();

  Finished finished{.program = {.replicas = replicas_}, .errors = errors_};
  Program& program = finished.program;
  program.nodes.reserve(nodes_.size());
  program.key.reserve(12 * nodes_.size());
  std::uint32_t positions = 0;
  const auto enter = [&, visit = ++visits_](Node& node) {
    if (std::exchange(node.visit, visit) == visit) return;
    node.position = positions++;
    node.uses = 0;
    append_to_key(node, program.key);
    add_parameter(node, program);
  };
  for (const Value& node : nodes_) {
    for (const Value& input : node->inputs) {
      enter(*input);
      ++input->uses;
    }
    enter(*node);
    program.nodes.push_back(node.get());
  }
  for (Node* node : program.nodes) {
    if (holders_of(*node) > node->uses + 1 && node != flags_.get()) program.outputs.push_back(node);
  }
  if (flags_) program.outputs.push_back(flags_.get());
  program.key.push_back(-program.replicas);
  for (const Node* output : program.outputs) program.key.push_back(output->position);
  choose_donations(finished);
  return finished;
}

void Trace::resolve(const Program& program, std::span<const std::shared_ptr<Buffer>> outputs,
                    std::int64_t launch) {
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    Node& node = *program.outputs[index];
    node.op = Op::kBuffer;
    node.buffer = outputs[index];
    node.launch = launch;
    node.inputs.clear();
    node.attributes.clear();
  }
  collectives_.clear();
  replicas_ = 1;
  errors_.clear();
  flags_.reset();
  while (!nodes_.empty()) nodes_.pop_back();  // from the front, destructors would nest too deeply
}

}  // namespace xlaunch::detail::xla
