// Usage: xla_artifacts [PLUGIN]
// Its input is a list of programs: a name, a replica, and the graph as graphs.py writes it. Each is
// serialized into NAME.mlirbc. With a plugin, each replica then runs its programs in turn, from the
// files NAME.in0, NAME.in1... (or zeros) into NAME.out0, NAME.out1...
#include <fstream>
#include <future>
#include <iostream>
#include <map>

#include "runtime/device/xla/pjrt/client.h"
#include "runtime/device/xla/stablehlo/serialize.h"

namespace {

namespace xla = xlaunch::detail::xla;

template <typename Value = std::int64_t>
Value read() {
  Value value{};
  if (!(std::cin >> value)) throw std::runtime_error("the input is cut short");
  return value;
}

std::vector<std::int64_t> read_list() {
  std::vector<std::int64_t> list(read<std::size_t>());
  for (auto& entry : list) entry = read();
  return list;
}

xla::Type read_type() {
  const auto name = read<std::string>();
  for (unsigned i = 0; i < c10::NumScalarTypes; ++i) {
    if (const auto type = static_cast<xla::Type>(i); name == c10::toString(type)) return type;
  }
  throw std::runtime_error("no type is named " + name);
}

struct Graph {
  std::string name;
  std::vector<xla::Value> nodes;
  xla::Program program;
  std::string artifact;
};

Graph read_graph(const std::string& name) {
  Graph graph{.name = name};
  auto& nodes = graph.nodes;
  const auto read_nodes = [&] {
    std::vector<xla::Node*> list;
    for (const std::int64_t index : read_list()) list.push_back(nodes.at(index).get());
    return list;
  };
  for (auto left = read(); left > 0; --left) {
    const auto op = static_cast<xla::Op>(read());
    const xla::Type type = read_type();
    auto node = c10::make_intrusive<xla::Node>(op, type, read_list());
    for (xla::Node* input : read_nodes()) node->inputs.push_back(xla::Value::reclaim_copy(input));
    for (const std::int64_t entry : read_list()) node->attributes.push_back(entry);
    node->bits = read<std::uint64_t>();
    nodes.push_back(std::move(node));
  }
  xla::Program& program = graph.program;
  program.buffers = read_nodes();
  for (auto left = read(); left > 0; --left) program.numbers.push_back(read_nodes());
  program.nodes = read_nodes();
  program.outputs = read_nodes();
  program.donations = read_list();
  program.replicas = read();
  return graph;
}

void run(xla::Client& client, std::size_t replica, const Graph& graph) {
  const xla::Program& program = graph.program;
  xla::Placement placement{.device = replica};
  for (std::int64_t i = 0; i < program.replicas; ++i) {
    placement.replicas.push_back(client.devices().at(i).id);
  }
  std::vector<std::shared_ptr<xla::Buffer>> inputs;
  std::vector<xla::Buffer*> arguments;
  const auto upload = [&](xla::Type type, xla::DimsRef shape) {
    std::string data(c10::multiply_integers(shape) * c10::elementSize(type), '\0');
    std::ifstream(graph.name + ".in" + std::to_string(inputs.size()), std::ios::binary)
        .read(data.data(), std::ssize(data));
    inputs.push_back(client.upload(replica, data.data(), type, shape));
    arguments.push_back(inputs.back().get());
  };
  for (const xla::Node* buffer : program.buffers) upload(buffer->type, buffer->shape);
  for (const auto& list : program.numbers) upload(list[0]->type, std::ssize(list));

  const auto executable = client.compile(graph.artifact, placement);
  const xla::Launch launch = client.execute(*executable, arguments, {}, [] {});
  launch.wait();
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    std::string data(program.outputs[i]->bytes(), '\0');
    client.download(*launch.outputs.at(i), std::as_writable_bytes(std::span(data)));
    std::ofstream(graph.name + ".out" + std::to_string(i), std::ios::binary) << data;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::map<std::size_t, std::vector<Graph>> replicas;
  for (std::string name; std::cin >> name;) {
    auto& graphs = replicas[read<std::size_t>()];
    Graph& graph = graphs.emplace_back(read_graph(name));
    graph.artifact = xla::serialize(graph.program);
    std::ofstream(name + ".mlirbc", std::ios::binary) << graph.artifact;
    // So that freeing a long chain does not overflow the stack.
    for (const xla::Value& node : graph.nodes) node->inputs.clear();
  }
  if (argc == 1) return 0;

  const auto client = xla::Client::create(xla::load_plugin(argv[1], xla::kStablehloVersion), {});
  std::vector<std::future<void>> runs;
  runs.reserve(replicas.size());
  for (const auto& replica : replicas) {
    runs.push_back(std::async(std::launch::async, [&] {
      for (const Graph& graph : replica.second) run(*client, replica.first, graph);
    }));
  }
  for (auto& ended : runs) ended.get();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
