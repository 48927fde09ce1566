// Work as data: steps that are ready to launch, and the scratch memory that they need. A program
// names its operands by number, so it runs any number of times, on any buffers and any Encoder.
#pragma once

#include <iosfwd>

#include "ops/op.h"

namespace mtlconv::detail {

// A range of a device's memory. A back end on the host needs no more than `host`, so a caller's
// array is wrapped in a plain Buffer for it; such an array is only aligned to its element type.
class Buffer {
 public:
  Buffer(void* host_address, std::size_t byte_size)
      : host(host_address), start(reinterpret_cast<std::uintptr_t>(host)), bytes(byte_size) {}
  virtual ~Buffer() = default;

  bool overlaps(const Buffer& other) const {
    return space == other.space && start < other.start + other.bytes && other.start < start + bytes;
  }

  void* host;                   // Null if the CPU cannot address it.
  const void* space = nullptr;  // What `start` counts from; null if it is an address.
  std::uintptr_t start;
  std::size_t bytes;
};

// Code that a back end can launch.
struct Pipeline {
  virtual ~Pipeline() = default;
  std::string_view name;
  int max_threads = 0;
};

// What a step finds in one of its buffers.
struct Binding {
  enum class Kind { nothing, input, output, scratch, constant };

  static Binding input(int index) { return {Kind::input, index}; }
  static Binding output(int index = 0) { return {Kind::output, index}; }
  // The same buffer, so many bytes further on.
  Binding operator+(std::size_t bytes) const { return {kind, index, offset + bytes, constant}; }

  Kind kind = Kind::nothing;
  int index = 0;
  std::size_t offset = 0;
  std::shared_ptr<const Buffer> constant = {};
};

// With its parameters, a step keeps to an application's buffers 0 to 6.
constexpr std::size_t kMostBindings = 6;

struct Step {
  std::shared_ptr<const Pipeline> pipeline;
  std::vector<Binding> bindings;  // In the order in which its kernel declares them.
  std::vector<std::byte> params = {};
  std::uint32_t groups = 1, threads = 1;
  double seconds = 0;      // Estimated.
  bool continues = false;  // Whether some of the output is not this step's. Program sets it.
};

class Program {
 public:
  void add(Step step);
  Binding add_scratch(std::size_t bytes);
  // Adds the steps of another program, which finds its operands at these bindings. With
  // `is_slice`, it leaves a part of its output as it was.
  void append(Program other, const std::array<Binding, kMostInputs>& inputs, const Binding& output,
              bool is_slice = false);

  const std::vector<Step>& steps() const { return steps_; }
  const std::vector<std::size_t>& scratch() const { return scratch_; }  // In bytes.

  // Set this for a finished program that will run often. A back end may keep there, under its own
  // lock, whatever starts all the steps at once.
  std::shared_ptr<std::shared_ptr<void>> recording;

 private:
  std::vector<Step> steps_;
  std::vector<std::size_t> scratch_;
  std::vector<bool> written_;  // For each output.
};

// A line for each step.
std::ostream& operator<<(std::ostream& stream, const Program& program);

}  // namespace mtlconv::detail
