// What the tests of the public interface share. They run on each of MTLCONV_TEST_DEVICES.
#pragma once

#include <mtlconv/mtlconv.h>

#include <sstream>

#include "support.h"

namespace mtlconv::test {

using Floats = std::vector<float>;

inline std::vector<Device> test_devices() {
  std::vector<Device> chosen;
  if (const char* list = std::getenv("MTLCONV_TEST_DEVICES"); list && *list) {
    std::istringstream names(list);
    for (std::string name; std::getline(names, name, ',');) chosen.emplace_back(name);
  } else {
    for (const std::string& name : devices()) chosen.emplace_back(name);
  }
  return chosen;
}

inline Index count_of(const Shape& shape) {
  Index count = 1;
  for (const Index size : shape) count *= size;
  return count;
}

inline Floats random_floats(const Shape& shape, Random& random) {
  Floats values(count_of(shape));
  for (float& value : values) value = random.value(DType::float16);
  return values;
}

inline Floats floats_of(const Tensor& tensor) {
  Floats values(count_of(tensor.shape()));
  to_device(tensor, DType::float32).copy_to(values.data());
  return values;
}

inline Floats floats_of(const HostArray& array) {
  return floats_of(to_device(array.view(), {}, Device("cpu")));
}

template <typename Error = std::invalid_argument, typename Call>
void require_error(const char* words, const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return require(std::strstr(error.what(), words), "no '", words, "' in: ", error.what());
  }
  require(false, "no error about '", words, "'");
}

}  // namespace mtlconv::test
