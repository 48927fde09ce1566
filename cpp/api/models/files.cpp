// Saved models, to and from files.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <system_error>

#include "api/models/state.h"
#include "api/trace.h"
#include "graph/saved.h"

namespace mtlconv {

using namespace detail;

namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void fail_on(const std::string& path, int code = errno) {
  throw std::system_error(code, std::generic_category(), path);
}

void check_path(const char* op, const std::string& path) {
  if (path.find('\0') != path.npos) refuse(op, "the path holds a null character");
}

File open_file(const std::string& path, const char* mode, const std::string& shown) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file) fail_on(shown);
  return file;
}

void write_atomically(const std::string& path, const std::string& bytes) {
  check_path("save", path);
  // A link stays, and what it points to is replaced.
  const std::unique_ptr<char, void (*)(void*)> target(realpath(path.c_str(), nullptr), std::free);
  struct stat old = {};
  const bool exists = target && stat(target.get(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) fail_on(path, S_ISDIR(old.st_mode) ? EISDIR : EINVAL);
  const std::string final = exists ? target.get() : path;
  const std::string partial =
      join(final.substr(0, final.rfind('/') + 1), ".mtlconv-", std::random_device()(), ".part");
  const File file = open_file(partial, "wbx", path);
  if (exists) fchmod(fileno(file.get()), old.st_mode & 0777);
  if (std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
      std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
      std::rename(partial.c_str(), final.c_str()) == 0) {
    return;
  }
  const int code = errno;
  std::remove(partial.c_str());
  fail_on(path, code);
}

std::string serialized(const ModelState& state, const std::vector<SharedGraph>& graphs) {
  Saved saved = {state.dtype, state.options.precision, state.ports(true), state.ports(false), {}};
  for (const SharedGraph& graph : graphs) {
    saved.inputs.resize(graphs[0]->input_count), saved.outputs.resize(graphs[0]->outputs.size());
    if (graph->input_count != graphs[0]->input_count ||
        graph->outputs.size() != saved.outputs.size()) {
      refuse("save", "the model has been called with different numbers of inputs or results");
    }
    saved.graphs.push_back(*graph);
  }
  return serialize(saved);
}

void keep_outputs(Saved& saved, const std::vector<std::string>& names) {
  const Saved all = saved;
  saved.outputs.clear();
  for (Graph& graph : saved.graphs) graph.outputs.clear();
  for (const std::string& name : names) {
    const auto port = std::find_if(all.outputs.begin(), all.outputs.end(),
                                   [&](const Port& each) { return each.name == name; });
    if (port == all.outputs.end()) {
      refuse("load", "a saved model has no values to choose but its outputs, and '",
             printable(name), "' is not one");
    }
    saved.outputs.push_back(*port);
    for (std::size_t i = 0; i < all.graphs.size(); ++i) {
      saved.graphs[i].outputs.push_back(all.graphs[i].outputs[port - all.outputs.begin()]);
    }
  }
  for (Graph& graph : saved.graphs) graph.prune();
}

}  // namespace

Model Model::load(const std::string& path, const ModelOptions& options) {
  check_path("load", path);
  const File file = open_file(path, "rb", path);
  std::string bytes;
  // What is no saved model is refused after one block, since it might be endless.
  for (char block[1 << 16];
       const std::size_t count = std::fread(block, 1, sizeof(block), file.get());) {
    if (!may_be_saved(bytes.append(block, count))) break;
  }
  if (std::ferror(file.get())) fail_on(path);
  return load(bytes.data(), bytes.size(), options);
}

Model Model::load(const void* bytes, std::size_t size, const ModelOptions& given) {
  if (!bytes && size > 0) refuse("load", "the bytes have a null address");
  Saved saved = deserialize("load", {static_cast<const char*>(bytes), size});
  if (!given.outputs.empty()) keep_outputs(saved, given.outputs);
  ModelOptions options = given;
  options.precision = combined(saved.precision, given.precision);
  const DType dtype = options.dtype.value_or(saved.dtype);
  check_floating("load", dtype);
  for (Graph& graph : saved.graphs) {
    if (dtype != saved.dtype) graph.retype(dtype);
    for (Node& node : graph.nodes) ask_precision(node, options.precision);
  }
  return Model(std::make_shared<ModelState>(nullptr, std::move(options), dtype,
                                            std::move(saved.inputs), std::move(saved.outputs),
                                            std::move(saved.graphs)));
}

void Model::save(const std::string& path, const Shapes& shapes) const {
  write_atomically(path, serialized(*state_, {state_->graph(state_->complete(shapes))}));
}

std::string Model::serialize() const {
  const std::vector<SharedGraph> graphs = state_->graphs();
  if (graphs.empty())
    refuse("model",
           "it has been compiled for no shapes yet: call it, or plan() it, before storing it");
  return serialized(*state_, graphs);
}

}  // namespace mtlconv
