// Chooses a kernel for each input that a layer meets, and remembers the choice.
#pragma once

#include <mutex>

#include "api/definition.h"
#include "runtime/backend.h"

namespace mtlconv::detail {

// Every kernel that could have run was found to be unusable.
class NoUsableKernel : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// How one input shape runs on one device.
struct Route {
  Device device;
  Shape input, output;
  Convolution conv;
  Candidate candidate = {};
  std::shared_ptr<const PackedWeights> weights = {};
  std::shared_ptr<const Executable> executable = {};
  bool tuned = false;
  bool checked = true;  // False if its kernel's first-use check had to be put off.
};

class Routes {
 public:
  explicit Routes(const Definition& definition);

  std::shared_ptr<const Route> find(const Device& device, const Shape& input, DType dtype);
  std::shared_ptr<const Route> tune(const Device& device, const Shape& input, DType dtype);
  std::vector<std::string> kernels(const Device& device, const Shape& input, DType dtype) const;

 private:
  Route outline(const Device& device, const Shape& input, DType dtype) const;
  std::vector<Candidate> permitted_candidates(const Route& route) const;
  Candidate first_usable(const Route& route) const;
  std::shared_ptr<const Route> complete(Route route);

  const Definition& definition_;
  std::mutex& mutex_;
  std::vector<std::shared_ptr<const Route>> routes_;  // The most recently used last.
};

}  // namespace mtlconv::detail
