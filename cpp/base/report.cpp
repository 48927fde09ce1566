#include "base/report.h"

#include <mtlconv/settings.h>

#include <atomic>
#include <cstdio>

namespace mtlconv {
namespace {

std::atomic<void (*)(const std::string&)> warning_handler{nullptr};
std::atomic<void (*)()> interrupt_check{nullptr};

}  // namespace

void set_warning_handler(void (*handler)(const std::string&)) { warning_handler = handler; }
void set_interrupt_check(void (*check)()) { interrupt_check = check; }

namespace detail {

OutOfMemory::OutOfMemory(const std::string& device, std::size_t bytes)
    : message_(join("out of memory on ", device, ": cannot allocate ", bytes, " bytes")) {}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  stream << '(';
  for (std::size_t i = 0; i < shape.size(); ++i) stream << (i ? ", " : "") << shape[i];
  return stream << (shape.size() == 1 ? ",)" : ")");
}

std::string printable(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  constexpr char kDigits[] = "0123456789abcdef";
  std::string text;
  for (const unsigned char c : name.substr(0, kLongest)) {
    text +=
        c >= ' ' && c <= '~' ? std::string(1, c) : join("\\x", kDigits[c / 16], kDigits[c % 16]);
  }
  return name.size() > kLongest ? text + "..." : text;
}

void warn(const std::string& message) {
  if (const auto handler = warning_handler.load()) return handler(message);
  std::fprintf(stderr, "mtlconv: warning: %s\n", message.c_str());
}

void check_interrupt() {
  if (const auto check = interrupt_check.load()) check();
}

}  // namespace detail
}  // namespace mtlconv
