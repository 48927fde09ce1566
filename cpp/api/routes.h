// Makes a program for each kind of call that a layer meets, and remembers it.
#pragma once

#include "api/access.h"
#include "api/definition.h"

namespace mtlconv::detail {

// What a stream asks for in place of the layer's own padding, dilation and layout.
struct Excerpt {
  std::int64_t crop, outputs;  // A forward layer's padding is already in x.
  int dilation;
  Layout layout;

  bool operator==(const Excerpt& other) const {
    return crop == other.crop && outputs == other.outputs && dilation == other.dilation &&
           layout == other.layout;
  }
};

// What a call has, beside its device and the shape of x.
struct Call {
  DType dtype;  // Of the weights and the result.
  DType x = dtype;
  std::optional<DType> residual = {};
  bool overlaps = false;  // Whether the output shares memory with an input.
  std::optional<Excerpt> excerpt = {};

  bool operator==(const Call& other) const {
    return dtype == other.dtype && x == other.x && residual == other.residual &&
           overlaps == other.overlaps && excerpt == other.excerpt;
  }
};

struct Route {
  Device device;
  Shape input, output;
  Call call;
  Convolution conv;
  Images x, y;    // As the caller has them, with a batch of at least 1.
  bool converts;  // Whether their channels come first, unlike the kernel's.
  Choice choice = {};
  std::shared_ptr<const Packed> weights = {};
  Program program = {};  // With its conversions. Its inputs are x and the residual.
  bool tuned = false;
  bool checked = true;  // False if first-use checks had to be put off.
};

class Routes {
 public:
  explicit Routes(const Definition& definition);

  std::shared_ptr<const Route> find(Encoder& encoder, const Device& device, const Shape& input,
                                    const Call& call);
  // Also makes the route with a residual, since encoding can neither check a kernel nor wait.
  std::shared_ptr<const Route> plan(const Device& device, const Shape& input, DType dtype);
  // Its choice serves every kind of call with that shape and type.
  std::shared_ptr<const Route> tune(const Device& device, const Shape& input, DType dtype);
  Choices survey(const Device& device, const Shape& input, DType dtype, double seconds) const;
  std::vector<std::string> kernels(const Device& device, const Shape& input, DType dtype) const;

 private:
  Route outline(const Device& device, const Shape& input, const Call& call) const;
  struct Permitted {
    Choices choices;
    std::string_view forced = {};  // The kernel to which they are limited, if any.
  };
  Permitted permitted_choices(const Route& route) const;
  void choose(Encoder& encoder, Route& route) const;
  Program with_conversions(Encoder& encoder, const Route& route) const;
  std::shared_ptr<const Route> complete(Encoder& encoder, Route route);

  const Definition& definition_;
  std::mutex& mutex_;
  std::vector<std::shared_ptr<const Route>> routes_;  // The most recently used last.
  mutable std::atomic<bool> warned_of_left_out_{false};
};

}  // namespace mtlconv::detail
