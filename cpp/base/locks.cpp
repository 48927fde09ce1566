#include "base/locks.h"

#include <pthread.h>

#include <atomic>

namespace mtlconv::detail {
namespace {

struct alignas(128) Stripe {
  std::mutex mutex;
};
constexpr int kStripeCount = 16;
// Made at first use, which in a static library may be by a program's globals. Never destroyed,
// since threads may still call during exit.
Stripe* stripes() {
  static Stripe* const all = new Stripe[kStripeCount];
  return all;
}
std::atomic<unsigned> next_stripe{0};

template <void (std::mutex::*kAction)()>
void on_every_stripe() {
  for (int i = 0; i < kStripeCount; ++i) (stripes()[i].mutex.*kAction)();
}

[[maybe_unused]] const int stripes_fork_handler =
    pthread_atfork(on_every_stripe<&std::mutex::lock>, on_every_stripe<&std::mutex::unlock>,
                   on_every_stripe<&std::mutex::unlock>);

}  // namespace

std::mutex& fork_safe_mutex() { return stripes()[next_stripe++ % kStripeCount].mutex; }

}  // namespace mtlconv::detail
