// How the library speaks to its caller other than by returning: errors, warnings, interruption.
#pragma once

#include <mtlconv/types.h>

#include <algorithm>
#include <new>
#include <sstream>
#include <string>

namespace mtlconv::detail {

class OutOfMemory : public std::bad_alloc {
 public:
  OutOfMemory(const std::string& device, std::size_t bytes);
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it is copied without throwing.
};

// As Python prints a tuple.
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

template <typename... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

// A name from a file, short and in ASCII, so that it can neither steer a terminal nor spoil a line.
std::string printable(std::string_view name);

// Refuses an argument of `op`.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const char* op, const Parts&... parts) {
  throw std::invalid_argument(join(op, ": ", parts...));
}

template <typename T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

void warn(const std::string& message);

// Runs the caller's interrupt check, which may throw. It may take an interpreter's lock, so call
// it on the calling thread, with no lock held, and only every few tens of milliseconds.
void check_interrupt();

// Makes that check now and then during a long copy.
class CopyProgress {
 public:
  void add(std::int64_t elements) {
    if ((unchecked_ += elements) < 1 << 23) return;
    unchecked_ = 0;
    check_interrupt();
  }

 private:
  std::int64_t unchecked_ = 0;
};

}  // namespace mtlconv::detail
