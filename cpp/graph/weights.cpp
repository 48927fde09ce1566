#include "graph/weights.h"

#include <string_view>

#include "base/elements.h"
#include "base/range.h"
#include "ops/block.h"
#include "runtime/planner.h"

namespace mtlconv::detail {
namespace {

std::string_view bits_of(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

template <typename Map>
void forget_expired(Map& map) {
  for (auto at = map.begin(); at != map.end();)
    at = at->second.expired() ? map.erase(at) : std::next(at);
}

}  // namespace

SharedConstants Weights::shared(SharedConstants constants) {
  std::size_t hash = 0;
  for (const auto& values : *constants)
    hash = hash * 31 + std::hash<std::string_view>()(bits_of(values));
  std::unique_lock lock(mutex_);
  std::vector<std::weak_ptr<const Constants>> alike;
  for (auto [at, end] = constants_.equal_range(hash); at != end; ++at) alike.push_back(at->second);
  lock.unlock();
  const auto same = [](const auto& a, const auto& b) { return bits_of(a) == bits_of(b); };
  for (const auto& weak : alike) {
    const SharedConstants other = weak.lock();
    if (other &&
        std::equal(other->begin(), other->end(), constants->begin(), constants->end(), same))
      return other;
  }
  lock.lock();
  constants_.emplace(hash, constants);
  return constants;
}

void Weights::adopt(Graph& graph) {
  {
    const std::lock_guard lock(mutex_);
    forget_expired(constants_), forget_expired(packings_);
  }
  std::vector<const std::string*> readers(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (const int source : node.inputs) readers[source] = &node.name;
  }
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    if (!node.constants) continue;
    if (node.result.dtype == DType::float16 && (node.is_literal() || node.as<Convolution>())) {
      auto narrow = std::make_shared<Constants>(*node.constants);
      std::vector<float>& values = narrow->front();
      const std::string& name = !node.op && readers[id] ? *readers[id] : node.name;
      const auto warning =
          check_half_range("model", join("a constant of '", printable(name), "'").c_str(), values,
                           magnitudes_of(values).largest_finite);
      if (warning && !has_warned_.exchange(true)) warn(*warning);
      for (float& value : values) value = rounded(value, DType::float16);
      node.constants = std::move(narrow);
    }
    node.constants = shared(std::move(node.constants));
  }
}

std::shared_ptr<const Packed> Weights::once(
    const Key& key, const std::function<std::shared_ptr<const Packed>()>& make) {
  std::unique_lock lock(mutex_);
  if (auto known = packings_[key].lock()) return known;
  lock.unlock();
  auto made = make();
  lock.lock();
  packings_[key] = made;
  return made;
}

std::shared_ptr<const Packed> Weights::packed(Backend& backend, Encoder& encoder, const Node& node,
                                              const Operation& op, const Choice& choice) {
  const auto pack = [&] {
    const Constants joined = node.constants ? Constants() : node.all_constants();
    return choice.kernel->pack(*as_seen(op, choice), node.constants ? *node.constants : joined,
                               choice, encoder);
  };
  if (!node.constants && node.layer_constants.empty()) return pack();
  std::vector<std::int64_t> kind = {choice.packing};
  const auto describe = [&](const Filter& filter) {
    Convolution sizeless;
    sizeless.filter = filter, sizeless.dtype = op.dtype;
    for (const std::int64_t number : sizeless.signature()) kind.push_back(number);
  };
  if (const auto* conv = node.as<Convolution>()) {
    describe(conv->filter);
    for (const int phase : conv->first_phases()) kind.push_back(phase);
    if (conv->places) kind.insert(kind.end(), conv->places->begin(), conv->places->end());
  }
  for (std::size_t i = 0; i < node.layer_constants.size(); ++i) {
    describe(node.as<Block>()->layers[i].filter);
    kind.push_back(reinterpret_cast<std::intptr_t>(node.layer_constants[i].get()));
  }
  return once({&backend, node.constants.get(), kind}, pack);
}

std::shared_ptr<const Packed> Weights::literal(Backend& backend, Encoder& encoder,
                                               const Node& node) {
  return once({&backend, node.constants.get(), {-1, int(node.result.dtype)}}, [&] {
    auto made = std::make_shared<Packed>();
    made->buffers = {encoder.constant(stored_as(node.constants->front(), node.result.dtype))};
    return made;
  });
}

}  // namespace mtlconv::detail
