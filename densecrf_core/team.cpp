#include "team.hpp"

#include <algorithm>

#if defined(__SSE2__) || defined(_M_X64)
#include <xmmintrin.h>
#define DCRF_HAS_MXCSR
#endif

namespace dcrf {
namespace {

constexpr std::size_t kPointsPerThread = 6000;
constexpr auto kPollInterval = std::chrono::milliseconds(50);
// The gaps between jobs are shorter than a wake-up takes, so an idle thread yields for a while.
constexpr int kYieldsBeforeSleep = 2000;

}  // namespace

#ifdef DCRF_HAS_MXCSR
FlushDenormals::FlushDenormals() : saved_mode_(_mm_getcsr()) { _mm_setcsr(saved_mode_ | 0x8040); }
FlushDenormals::~FlushDenormals() { _mm_setcsr(saved_mode_); }
#else
FlushDenormals::FlushDenormals() {}
FlushDenormals::~FlushDenormals() {}
#endif

Team::Team(Runtime runtime, std::size_t points) : runtime_(runtime) {
  const std::size_t wanted = std::min<std::size_t>(runtime.threads, points / kPointsPerThread);
  try {
    while (workers_.size() + 1 < wanted) {
      workers_.emplace_back(&Team::serve, this, static_cast<int>(workers_.size()) + 1);
    }
  } catch (const std::exception&) {
    // The system has no more threads to give, and fewer compute the same result.
  }
  size_ = static_cast<int>(workers_.size()) + 1;
}

Team::~Team() {
  {
    std::lock_guard lock(mutex_);
    closing_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Team::run(std::size_t tasks, const Job& job) {
  {
    std::lock_guard lock(mutex_);
    job_ = &job;
    tasks_ = tasks;
    unfinished_ = tasks;
    unclaimed_ = tasks;
  }
  if (tasks > 1) wake_.notify_all();
  while (run_one_task(0)) {
  }
  for (int waits = 0; unfinished_ > 0; ++waits) {
    if (waits < kYieldsBeforeSleep) {
      std::this_thread::yield();
      continue;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    try {
      checkpoint(0);
    } catch (...) {
      fail(std::current_exception());
    }
  }
  if (failed_) std::rethrow_exception(error_);
}

void Team::checkpoint(int worker) {
  if (failed_) throw Interrupted();
  if (worker != 0 || !runtime_.interrupted) return;
  const auto now = std::chrono::steady_clock::now();
  if (now - last_poll_ < kPollInterval) return;
  last_poll_ = now;
  if (runtime_.interrupted()) throw Interrupted();
}

void Team::serve(int worker) {
  const FlushDenormals flush;
  for (int idle = 0; !closing_; ++idle) {
    if (run_one_task(worker)) {
      idle = 0;
    } else if (idle < kYieldsBeforeSleep) {
      std::this_thread::yield();
    } else {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [this] { return unclaimed_ > 0 || closing_; });
      idle = 0;
    }
  }
}

bool Team::run_one_task(int worker) {
  std::size_t left = unclaimed_;
  do {
    if (left == 0) return false;
  } while (!unclaimed_.compare_exchange_weak(left, left - 1));
  try {
    if (!failed_) {
      checkpoint(worker);
      (*job_)(tasks_ - left, worker);
    }
  } catch (...) {
    fail(std::current_exception());
  }
  --unfinished_;
  return true;
}

void Team::fail(std::exception_ptr error) {
  std::lock_guard lock(mutex_);
  if (!failed_) error_ = error;
  failed_ = true;
}

}  // namespace dcrf
