#include "cpu/threads.h"

#include <mtlconv/settings.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/report.h"
#include "cpu/cores.h"

namespace mtlconv::cpu {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxThreads = 1024;
constexpr double kSecondsPerThread = 3e-6;  // Less than this is lost in handing it over.
constexpr auto kSpinTime = std::chrono::microseconds(200);  // Bridges the gap between two layers.
constexpr auto kInterruptPeriod = std::chrono::milliseconds(50);

std::atomic<int> thread_count{0};  // 0 until it is set or first read.

thread_local bool in_task = false;

struct InTask {
  const bool outer = std::exchange(in_task, true);
  ~InTask() { in_task = outer; }
};

// Returns false if `ready` has not come true within kSpinTime.
template <typename Ready>
bool spin_until(const Ready& ready) {
  const auto deadline = Clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#else
      __asm__ volatile("isb");
#endif
    }
  } while (Clock::now() < deadline);
  return false;
}

// Each thread starts on its own share of the tasks, so that it meets the same data in every call,
// and then helps with the others' shares.
class Job {
 public:
  Job(Index count, int thread_total, void (*task)(const void*, Index), const void* context)
      : threads(thread_total), task_(task), context_(context), shares_(thread_total) {
    for (int i = 0; i < threads; ++i) {
      shares_[i].next.store(count * i / threads, std::memory_order_relaxed);
      shares_[i].end = count * (i + 1) / threads;
    }
  }

  // Thread 0 is the caller's.
  void work(int thread) noexcept {
    try {
      auto next_check = Clock::now() + kInterruptPeriod;
      for (int i = 0; i < threads; ++i) {
        Share& share = shares_[(thread + i) % threads];
        for (Index index; !failed_ && (index = share.next++) < share.end;) {
          {
            const InTask scope;
            task_(context_, index);
          }
          if (thread == 0 && Clock::now() > next_check) {
            detail::check_interrupt();
            next_check = Clock::now() + kInterruptPeriod;
          }
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

  const int threads;
  std::fenv_t environment;  // The caller's, so that all threads round and flush to zero alike.

 private:
  struct Share {
    std::atomic<Index> next;
    Index end;
    char padding[112];  // Keeps the counters in different cache lines.
  };
  void (*task_)(const void*, Index);
  const void* context_;
  std::vector<Share> shares_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

// A worker's mailbox. The caller takes back a job that the worker has not started, and so never
// waits for a thread to wake up.
class alignas(128) Worker {
 public:
  explicit Worker(int thread) { std::thread(&Worker::serve, this, thread).detach(); }

  void offer(Job& job) {
    job_ = &job;
    announce(State::offered);
  }

  void withdraw() {
    State offered = State::offered;
    if (!state_.compare_exchange_strong(offered, State::idle)) await(State::idle);
  }

 private:
  enum class State { idle, offered, working };

  void serve(int thread) {
    for (;;) {
      await(State::offered);
      State offered = State::offered;
      if (!state_.compare_exchange_strong(offered, State::working)) continue;
      std::fesetenv(&job_->environment);
      job_->work(thread);
      announce(State::idle);
    }
  }

  void announce(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    mutex_.lock();  // A sleeper has now either seen the state or begun to wait.
    mutex_.unlock();
    changed_.notify_all();
  }

  void await(State state) {
    const auto reached = [&] { return state_ == state; };
    if (spin_until(reached)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, reached);
    --sleepers_;
  }

  std::atomic<State> state_{State::idle};
  std::atomic<int> sleepers_{0};
  Job* job_ = nullptr;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// Workers are never destroyed: they sleep through the process's exit, and a forked child, which
// has none of their threads, forgets them.
std::atomic<bool> pool_in_use{false};
Worker* workers[kMaxThreads];
int worker_count = 0;

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  worker_count = 0;
  pool_in_use = false;
});

// Returns how many of the wanted workers there are.
int hire(int wanted) noexcept {
  try {
    for (; worker_count < wanted; ++worker_count) {
      workers[worker_count] = new Worker(worker_count + 1);
    }
  } catch (const std::exception&) {
    // The system has no more threads to give. Those that exist take over the shares.
  }
  return std::min(wanted, worker_count);
}

}  // namespace

int useful_threads(double seconds) {
  if (in_task) return 1;
  return int(std::clamp(seconds / kSecondsPerThread, 1.0, double(get_num_threads())));
}

double threaded_seconds(double seconds) {
  const double alone = std::min(seconds, kSecondsPerThread);
  return alone + (seconds - alone) / get_num_threads();
}

void run_tasks(Index count, int threads, void (*task)(const void*, Index), const void* context) {
  if (in_task || count == 1) {
    const InTask scope;
    for (Index index = 0; index < count; ++index) task(context, index);
    return;
  }
  Job job(count, int(std::min<Index>(threads, count)), task, context);
  if (job.threads > 1 && !pool_in_use.exchange(true)) {
    std::fegetenv(&job.environment);
    const int helpers = hire(job.threads - 1);
    for (int i = 0; i < helpers; ++i) workers[i]->offer(job);
    job.work(0);
    for (int i = 0; i < helpers; ++i) workers[i]->withdraw();
    pool_in_use = false;
  } else {
    job.work(0);
  }
  job.rethrow();
}

}  // namespace mtlconv::cpu

namespace mtlconv {

void set_num_threads(int count) {
  if (count < 1 || count > cpu::kMaxThreads) {
    detail::refuse("set_num_threads", "the count is ", count, ", but must be from 1 to ",
                   cpu::kMaxThreads);
  }
  cpu::thread_count = count;
}

int get_num_threads() {
  int unset = 0;
  if (cpu::thread_count == 0) {
    cpu::thread_count.compare_exchange_strong(unset,
                                              std::min(cpu::default_threads(), cpu::kMaxThreads));
  }
  return cpu::thread_count;
}

}  // namespace mtlconv
