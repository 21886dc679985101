#include "apps/common/import/yaml_fields.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>

#include "apps/common/config/config_text.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kDeepest = 16;
constexpr std::size_t kMostValues = 5000;
constexpr std::size_t kLongestText = 4096;

struct Node {
  enum class Kind : std::uint8_t { kScalar, kList, kMapping };
  Kind kind = Kind::kScalar;
  int line = 0;
  YAML::anchor_t anchor = YAML::NullAnchor;
  std::string text;
  std::vector<Node> children;  // of a mapping: keys and values in turn
};

[[noreturn]] void refuse(const std::string& file, int line, std::string_view why) {
  throw UsageError(concat(file, ':', line, ": ", why));
}

/// Builds the tree from the parser's events, so that the limits hold before memory is spent.
class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(std::string file) : file_(std::move(file)) {}

  std::optional<Node> root;

  void OnDocumentStart(const YAML::Mark& /*mark*/) override { anchors_.clear(); }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(counted({.line = mark.line + 1, .anchor = anchor}));
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    if (text.size() > kLongestText) {
      refuse(file_, mark.line + 1,
             concat("a value is longer than ", kLongestText, " bytes; is it the right file?"));
    }
    add(counted({.line = mark.line + 1, .anchor = anchor, .text = text}));
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      refuse(file_, mark.line + 1, "this alias is inside its own anchor; write the value out");
    }
    count_copy(found->second, open_.size(), mark.line + 1);
    add(found->second);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back(counted({Node::Kind::kList, mark.line + 1, anchor}));
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back(counted({Node::Kind::kMapping, mark.line + 1, anchor}));
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  void count(std::size_t depth, int line) {
    if (depth > kDeepest) {
      refuse(file_, line, concat("nested more than ", kDeepest, " deep; is it the right file?"));
    }
    if (++values_ > kMostValues) {
      refuse(file_, line,
             concat("more than ", kMostValues,
                    " keys and values, with aliases written out; is it the right file?"));
    }
  }

  void count_copy(const Node& node, std::size_t depth, int line) {
    count(depth, line);
    for (const Node& child : node.children) count_copy(child, depth + 1, line);
  }

  Node counted(Node node) {
    count(open_.size(), node.line);
    return node;
  }

  void close() {
    Node node = std::move(open_.back());
    open_.pop_back();
    add(std::move(node));
  }

  void add(Node node) {
    if (node.anchor != YAML::NullAnchor) anchors_.try_emplace(node.anchor, node);
    if (!open_.empty()) {
      open_.back().children.push_back(std::move(node));
    } else if (node.kind != Node::Kind::kScalar || !node.text.empty()) {
      if (root) refuse(file_, node.line, "a second document starts here; keep one of the two");
      root = std::move(node);
    }
  }

  std::string file_;
  std::vector<Node> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  std::size_t values_ = 0;
};

std::string text_of(const Node& node) {
  if (node.kind == Node::Kind::kScalar) return std::string(trim(node.text));
  if (node.kind == Node::Kind::kMapping) return node.children.empty() ? "" : "{...}";
  std::vector<std::string> items;
  std::ranges::transform(node.children, std::back_inserter(items), text_of);
  return join(items, ",");
}

class Flattener {
 public:
  explicit Flattener(std::string file) : file_(std::move(file)) {}

  std::vector<Field> fields;

  /// `shadowed` holds the keys that win over those of a merged mapping.
  void add_mapping(const Node& mapping, const std::string& prefix,
                   std::vector<std::string>& shadowed) {
    const std::vector<std::string> stronger = shadowed;
    std::vector<const Node*> merged;
    for (std::size_t i = 0; i + 1 < mapping.children.size(); i += 2) {
      const Node& key = mapping.children[i];
      const Node& value = mapping.children[i + 1];
      const std::string name = text_of(key);
      if (name == "<<" && value.kind == Node::Kind::kList) {
        for (const Node& item : value.children) merged.push_back(&item);
      } else if (name == "<<") {
        merged.push_back(&value);
      } else if (std::ranges::count(stronger, name) == 0) {
        const bool is_repeated = std::ranges::count(shadowed, name) > 0;
        shadowed.push_back(name);
        add_value(prefix + name, key.line, value, is_repeated);
      }
    }
    for (const Node* other : merged) {
      if (other->kind != Node::Kind::kMapping) refuse(file_, other->line, "<< takes a mapping");
      add_mapping(*other, prefix, shadowed);
    }
  }

 private:
  void add_value(const std::string& key, int line, const Node& value, bool is_repeated) {
    if (key.size() > kLongestText) refuse(file_, line, "this key is too long");
    const std::string text = text_of(value);
    const auto earlier = std::ranges::find(fields, key, &Field::key);
    if (earlier != fields.end() && earlier->text == text) return;
    if (earlier != fields.end() || is_repeated) {
      refuse(file_, line, concat(quote(key), " is given twice; keep one of the two"));
    }
    if (value.kind == Node::Kind::kMapping && !value.children.empty()) {
      std::vector<std::string> shadowed;
      add_mapping(value, key + '.', shadowed);
    } else {
      fields.push_back({key, text, concat(file_, ':', line)});
    }
  }

  std::string file_;
};

/// The parser's messages name none of the usual mistakes of pasting and editors.
std::string explain(const YAML::Exception& error, std::string_view text) {
  std::string_view remedy = "correct this line or the one before";
  if (text.find("\n\t") != std::string_view::npos) remedy = "indent with spaces, not tabs";
  if (text.find("\xC2\xA0") != std::string_view::npos) remedy = "replace the no-break spaces";
  if (text.starts_with("```")) remedy = "remove the ``` lines";
  return concat("this is not valid YAML or JSON (", quote(error.msg), "); ", remedy);
}

}  // namespace

std::vector<Field> read_yaml_fields(const std::filesystem::path& file) {
  std::istringstream text(read_config_text(file));
  TreeBuilder builder(file.string());
  try {
    YAML::Parser parser(text);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    refuse(file.string(), error.mark.line + 1, explain(error, text.str()));
  }
  if (!builder.root || builder.root->kind != Node::Kind::kMapping) {
    throw UsageError(concat(file.string(),
                            ": this holds no `key: value` lines; is it the right "
                            "file?"));
  }
  Flattener flattener(file.string());
  std::vector<std::string> shadowed;
  flattener.add_mapping(*builder.root, "", shadowed);
  return std::move(flattener.fields);
}

}  // namespace xlaunch
