// Model and ops from C++, and the reader of saved models on damaged ones. `test_model COUNT` tries
// that many.
#include <filesystem>
#include <fstream>
#include <thread>

#include "api/models/state.h"
#include "checks.h"
#include "gpu/backend.h"
#include "gpu/idle_driver.h"
#include "graph/lower.h"
#include "graph/passes/passes.h"
#include "graph/saved.h"

namespace {

using namespace mtlconv;
using namespace mtlconv::test;

void calls(const Device& device) {
  const Floats x = {1, -2, 3, -4, 5, -6}, gains = {2, 3};
  const ArrayView view = {x.data(), {3, 2}};
  const auto function = [&](const std::vector<Tensor>& inputs) {
    return std::vector{
        ops::sum(ops::maximum(ops::multiply(inputs[0], ArrayView{gains.data(), {2}}), -7), 0)};
  };
  ModelOptions options;
  options.device = device;
  const Floats expected = {18, -20};
  const Tensor tensor = to_device(view, {}, device);
  require(floats_of(function({tensor})[0]) == expected, "the ops are wrong");

  const Model traced = Model::trace(function, options, {{"x", Shape{-1, 2}}});
  const std::string path = std::filesystem::temp_directory_path() / join("mtlconv-test-", getpid());
  traced.save(path, {view.shape});
  const Model loaded = Model::load(path, options);
  std::filesystem::remove(path);
  require_error<std::system_error>("mtlconv-test-", [&] { Model::load(path); });
  require_error("not a saved model", [] { Model::load("/dev/zero"); });
  require(loaded.inputs()[0].shape == view.shape && loaded.plan().launches == 2,
          "it was saved wrongly");
  for (const Model& model : {traced, loaded}) {
    Floats out(2);
    model.run({view}, {{out.data(), {2}}});
    for (const Floats& y :
         {out, floats_of(model(view)), floats_of(model({view})[0]), floats_of(model(tensor))}) {
      require(y == expected, "a model is wrong on ", device.name());
    }
    require_error("has shape (2, 3)", [&] { model(ArrayView{x.data(), {2, 3}}); });
    require_error("null address", [&] { model(ArrayView{nullptr, {3, 2}}); });
  }

  // More shapes than a model keeps, so that threads drop what others are running.
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&, thread] {
      const Floats ones(200, 1);
      for (int rows = 1 + 5 * thread; rows < 40 + 5 * thread; ++rows) {
        require(floats_of(traced(ArrayView{ones.data(), {rows, 2}}))[1] == 3 * rows,
                "a thread is wrong");
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void frames(const Device& device) {
  const std::uint8_t bytes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 255};
  const ArrayView frame = {bytes, {1, 2, 2, 3}, DType::uint8};
  const Floats means = {1, 2, 3};
  const auto function = [&](const std::vector<Tensor>& inputs) {
    const Tensor centred = ops::subtract(ops::divide(inputs[0], 2), ArrayView{means.data(), {3}});
    return std::vector{ops::permute_dims(centred, {0, 3, 1, 2})};
  };
  ModelOptions options;
  options.device = device;
  const Model model = Model::trace(function, options);
  require(floats_of(model(frame)) == Floats{-1, 0.5, 2, 3.5, -1.5, 0, 1.5, 3, -2, -0.5, 1, 124.5},
          "a frame is wrong on ", device.name());
  const auto plan =
      Access::state(model).compiled(Access::backend(device), device, {frame.shape}, {true});
  require(plan->program.steps().size() == 1, "a frame takes these steps:\n", plan->program);

  const Tensor x = to_device({means.data(), {1, 3}}, {}, device);
  const Layer layer = Depthwise({means.data(), {1, 1, 3}});
  options.dtype = DType::uint8;
  const std::function<void()> others[] = {
      [&] { to_device(frame, {}, device); },
      [&] { to_device(x, DType::uint8); },
      [&] { Tensor({1}, DType::uint8, device); },
      [&] { ops::astype(x, DType::uint8); },
      [&] { ops::add(x, frame); },
      [&] { layer(frame); },
      [&] { layer.plan(frame.shape, DType::uint8, device); },
      [&] { Depthwise({bytes, {1, 1, 3}, DType::uint8}); },
      [&] { model.compare({frame}); },
      [&] { Model::trace(function, options); },
      [&] { Model::load(model.serialize().data(), model.serialize().size(), options); }};
  for (const auto& call : others) require_error("uint8 is only for", call);
}

void seal(std::string& file) {
  std::uint32_t crc = ~0u;
  for (const unsigned char byte : std::string_view(file).substr(24)) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
  }
  const std::uint64_t size = file.size() - 24;
  std::memcpy(&file[12], &(crc = ~crc), 4), std::memcpy(&file[16], &size, 8);
}

// Numbers are not aligned, so this looks for what reads as a small one.
void spoil_a_number(std::string& file, Random& random) {
  for (int tries = 0; tries < 1000; ++tries) {
    char* const at = &file[random.between(24, int(file.size()) - 8)];
    std::int64_t value;
    std::memcpy(&value, at, 8);
    if (value < 0 || value > 255 || (value == 0 && !random.one_in(8))) continue;
    const std::int64_t power = std::int64_t{1} << random.among({8, 16, 24, 30, 31, 32, 40, 58, 62});
    const std::int64_t others[] = {0,         1,     2,         -1,     value + 1, value - 1,
                                   2 * value, power, power - 1, -power, INT64_MAX, INT64_MIN};
    std::memcpy(at, &others[random.between(0, std::size(others) - 1)], 8);
    return;
  }
}

// Whatever the reader lets through must be safe to rewrite, to plan for a GPU and to run.
void exercise(const std::string& file, Backend& gpu) {
  ModelOptions options;
  options.device = Device("cpu");
  const Model model = Model::load(file.data(), file.size(), options);
  Graph graph = deserialize("load", file).graphs[0];
  for (const Node& node : graph.nodes) {
    if (!node.op) continue;
    lower(*node.op, [&](const Operation& op) { return rank(gpu, op), Program(); });
  }
  for (const Node& node : graph.nodes) {
    if (node.elements() > 100'000 || (node.op && node.op->work() > 1e6)) return;
  }
  optimize(graph);
  graph.validate();
  const Floats ones(100'000, 1);
  std::vector<ArrayView> inputs;
  for (const Shape& shape : graph.input_shapes()) inputs.push_back({ones.data(), shape});
  model(inputs);
}

void damaged_files(int count) {
  const auto path = std::filesystem::path(MTLCONV_TESTS_FOLDER) / "python/data/model-v1.mtlconv";
  std::ifstream stream(path, std::ios::binary);
  const std::string whole(std::istreambuf_iterator<char>(stream), {});
  gpu::GpuBackend gpu("idle", std::make_unique<IdleDriver>());
  exercise(whole, gpu);
  int refused = 0;
  for (int seed = 0; seed < count; ++seed) {
    Random random(seed * 7919u);
    std::string file = whole;
    for (int changes = random.among({1, 1, 1, 2, 4}); changes > 0; --changes) {
      if (!random.one_in(5)) {
        spoil_a_number(file, random);
      } else {
        file[random.between(24, int(file.size()) - 1)] = char(random.between(0, 255));
      }
    }
    if (random.one_in(20)) file.resize(random.between(24, int(file.size())));
    seal(file);
    try {
      exercise(file, gpu);
    } catch (const std::invalid_argument& error) {
      const std::string_view message = error.what();
      require(message.find("checksum") == message.npos && message.find("graph: node") != 0, "seed ",
              seed, ": ", message);
      ++refused;
    }
  }
  std::cout << refused << " of " << count << " damaged files were refused\n";
  require(refused > count / 2 && refused < count, "the damage does not reach both verdicts");
}

}  // namespace

int main(int count, char** arguments) {
  for (const Device& device : test_devices()) calls(device), frames(device);
  damaged_files(count > 1 ? std::atoi(arguments[1]) : 1500);
}
