// The two ends of a saved model's bytes. Both are called alike, so one list of an op's fields
// serves each, and the reader checks every count against what is left.
#pragma once

#include <cstring>
#include <limits>
#include <string_view>

#include "base/elements.h"
#include "base/shapes.h"

namespace mtlconv::detail {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
              "numbers are stored as they lie in memory");

class ArchiveWriter {
 public:
  template <typename Integer>
  void integer(const Integer& value, std::int64_t /*least*/ = 0, std::int64_t /*most*/ = 0) {
    raw(std::int64_t(value));
  }
  template <typename Enum>
  void choice(const Enum& value, Enum /*last*/) {
    integer(value);
  }
  void number(float value) { raw(value); }
  void text(const std::string& value) { integer(value.size()), bytes += value; }
  template <typename Item, typename Each>
  void list(const std::vector<Item>& items, std::size_t /*most*/, Each each) {
    integer(items.size());
    for (const Item& item : items) each(const_cast<Item&>(item));
  }
  // As float16, where that loses nothing.
  void array(const std::vector<float>& values) {
    const auto is_half = [](float value) { return rounded(value, DType::float16) == value; };
    const DType dtype = DType(std::all_of(values.begin(), values.end(), is_half));
    integer(dtype), integer(values.size());
    const auto stored = stored_as(values, dtype);
    bytes.append(reinterpret_cast<const char*>(stored.data()), stored.size());
  }
  template <typename T>
  void raw(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }

  std::string bytes;
};

class ArchiveReader {
 public:
  explicit ArchiveReader(std::string_view bytes) : left_(bytes) {}

  template <typename Integer>
  void integer(Integer& value, std::int64_t least = std::numeric_limits<Integer>::min(),
               std::int64_t most = std::numeric_limits<Integer>::max()) {
    const auto stored = raw<std::int64_t>();
    if (stored < least || stored > most) {
      refuse("a number", stored, " is not from ", least, " to ", most);
    }
    value = Integer(stored);
  }
  template <typename Enum>
  void choice(Enum& value, Enum last) {
    integer(value, 0, int(last));
  }
  void number(float& value) { value = raw<float>(); }
  void text(std::string& value) { value = take(count(left_.size())); }
  // Each item takes at least 8 bytes, and is made only when it is reached.
  template <typename Item, typename Each>
  void list(std::vector<Item>& items, std::size_t most, Each each) {
    items.clear();
    for (std::size_t left = count(std::min(most, left_.size() / 8)); left > 0; --left)
      each(items.emplace_back());
  }
  void array(std::vector<float>& values) {
    DType dtype;
    choice(dtype, DType::float16);
    values.resize(count(left_.size() / size_of(dtype)));
    if (dtype == DType::float16) {
      for (float& value : values) value = from_half(raw<std::uint16_t>());
    } else if (!values.empty()) {
      std::memcpy(values.data(), take(4 * values.size()).data(), 4 * values.size());
    }
  }
  template <typename T>
  T raw() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }
  std::size_t count(std::size_t most) {
    std::size_t value;
    integer(value, 0, most);
    return value;
  }
  bool is_done() const { return left_.empty(); }

 private:
  std::string_view take(std::size_t size) {
    if (size > left_.size()) refuse("a field", "it runs past the end");
    const std::string_view taken = left_.substr(0, size);
    left_.remove_prefix(size);
    return taken;
  }

  std::string_view left_;
};

}  // namespace mtlconv::detail
