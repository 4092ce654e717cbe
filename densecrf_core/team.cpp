#include "team.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#ifndef _WIN32
#include <pthread.h>
#endif

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#define DCRF_X86
#endif

namespace dcrf {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kPointsForTwo = 2500, kPointsPerThread = 6000;
constexpr auto kPollInterval = std::chrono::milliseconds(50);
// Waking an idle core can take milliseconds, above all in a virtual machine. That is longer than
// the gaps between jobs, and between the calls that make up one image.
constexpr auto kPatience = std::chrono::milliseconds(4);

// Stays awake until `ready`, but lets other threads run. False if patience ran out first.
template <class Condition>
bool wait_awake(Condition ready) {
  for (const auto start = Clock::now(); !ready(); std::this_thread::yield()) {
    if (Clock::now() - start > kPatience) return false;
#ifdef DCRF_X86
    // A hypervisor notices a long pause loop, and may run the core that is being waited for.
    for (int i = 0; i < 4000 && !ready(); ++i) _mm_pause();
#endif
  }
  return true;
}

}  // namespace

#ifdef DCRF_X86
FlushDenormals::FlushDenormals() : saved_mode_(_mm_getcsr()) { _mm_setcsr(saved_mode_ | 0x8040); }
FlushDenormals::~FlushDenormals() { _mm_setcsr(saved_mode_); }
#else
FlushDenormals::FlushDenormals() {}
FlushDenormals::~FlushDenormals() { static_cast<void>(saved_mode_); }
#endif

// What a team's threads share. It outlives the team if one of them is late. Passing a cache line
// between cores can take longer than a small task, so a worker touches only its own until it has
// run out of tasks.
class TaskBoard {
 public:
  explicit TaskBoard(std::size_t workers) : stretches_(workers) {}

  void post(std::size_t tasks, const Team::Job& job, bool backwards) {
    job_ = &job;
    backwards_ = backwards;
    unfinished_ = tasks;
    for (std::uint64_t i = 0, count = stretches_.size(); i < count; ++i) {
      const auto cut = [&](std::uint64_t at) { return (tasks * at + count - 1) / count; };
      stretches_[i].ends = cut(i) << 32 | cut(i + 1);
    }
    if (tasks > 1) announce();
  }

  void close() {
    closed_ = true;
    announce();
  }

  void serve(int worker) {
    for (unsigned seen = news_; !closed_; seen = news_) {
      run_tasks(worker, [] {});
      const auto has_news = [&] { return news_ != seen; };
      if (wait_awake(has_news)) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, has_news);
      --sleepers_;
    }
  }

  // Each worker starts on its own stretch of the tasks, and then helps with the others from their
  // far ends. Threads that worked side by side would share pages and cache lines.
  template <class Between>
  void run_tasks(int worker, Between between) {
    std::size_t done = 0;
    for (std::size_t i = 0, count = stretches_.size(); i < count; ++i) {
      std::atomic<std::uint64_t>& ends = stretches_[(worker + i) % count].ends;
      for (std::uint64_t left = ends; left >> 32 != (left & kLow); left = ends) {
        const bool takes_last = (i > 0) != backwards_.load(std::memory_order_relaxed);
        if (!ends.compare_exchange_weak(left, takes_last ? left - 1 : left + kLow + 1)) continue;
        attempt([&] { (*job_)(takes_last ? (left & kLow) - 1 : left >> 32, worker); });
        ++done;
        between();
      }
    }
    if (done > 0) unfinished_ -= done;
  }

  // Keeps the first exception. After one, nothing more is attempted.
  template <class Action>
  void attempt(Action action) {
    try {
      if (!failed_) action();
    } catch (...) {
      std::lock_guard lock(mutex_);
      if (!failed_) error_ = std::current_exception();
      failed_ = true;
    }
  }

  bool finished() const { return unfinished_ == 0; }
  bool failed() const { return failed_; }
  std::exception_ptr take_error() { return std::move(error_); }

 private:
  static constexpr std::uint64_t kLow = 0xffffffff;
  struct alignas(128) Stretch {
    std::atomic<std::uint64_t> ends{0};  // The first task that is left, above the end.
  };

  void announce() {
    ++news_;
    if (sleepers_ == 0) return;
    std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  std::vector<Stretch> stretches_;
  const Team::Job* job_ = nullptr;  // Read only with a task in hand, when no job can be posted.
  std::atomic<bool> backwards_{false}, failed_{false}, closed_{false};
  std::atomic<unsigned> news_{0}, sleepers_{0};
  alignas(128) std::atomic<std::size_t> unfinished_{0};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// A thread that serves one team after another, and ends when none follows soon.
class Helper {
 public:
  // False if the thread has ended. It need not have left its last team yet.
  bool assign(std::shared_ptr<TaskBoard> board, int worker) {
    std::lock_guard lock(mutex_);
    if (has_ended_) return false;
    board_ = std::move(board), worker_ = worker;
    return is_called_ = true;
  }

  void work() {
    const FlushDenormals flush;
    for (;;) {
      wait_awake([this] { return is_called_.load(); });
      std::unique_lock lock(mutex_, std::defer_lock);
      while (!lock.try_lock()) std::this_thread::yield();  // Sleeping would take longer.
      if ((has_ended_ = !is_called_.exchange(false))) return;
      const std::shared_ptr<TaskBoard> board = std::move(board_);
      const int worker = worker_;
      lock.unlock();
      board->serve(worker);
    }
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<TaskBoard> board_;
  int worker_ = 0;
  bool has_ended_ = false;
  std::atomic<bool> is_called_{false};
};

namespace {

// The helpers that no team has. A forked child has none of their threads, so it starts afresh.
struct Bench {
  std::mutex mutex;
  std::vector<std::shared_ptr<Helper>> helpers;
};
Bench* bench = new Bench;  // Never destroyed, since threads may outlive `main`.
#ifndef _WIN32
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { bench = new Bench; });
#endif

std::shared_ptr<Helper> call_helper(const std::shared_ptr<TaskBoard>& board, int worker) {
  {
    std::lock_guard lock(bench->mutex);
    while (!bench->helpers.empty()) {
      const std::shared_ptr<Helper> helper = std::move(bench->helpers.back());
      bench->helpers.pop_back();
      if (helper->assign(board, worker)) return helper;
    }
  }
  const auto helper = std::make_shared<Helper>();
  helper->assign(board, worker);
  std::thread([helper] { helper->work(); }).detach();
  return helper;
}

}  // namespace

Team::Team(Runtime runtime, std::size_t points) : runtime_(runtime) {
  const auto wanted =
      std::clamp<std::size_t>((points + 2 * kPointsPerThread - kPointsForTwo) / kPointsPerThread, 1,
                              std::max(runtime.threads, 1));
  board_ = std::make_shared<TaskBoard>(wanted);
  helpers_.reserve(wanted - 1);
  try {
    while (helpers_.size() + 1 < wanted) helpers_.push_back(call_helper(board_, size()));
  } catch (const std::exception&) {
    // The system has no more threads to give, and fewer compute the same result.
  }
}

Team::~Team() {
  board_->close();
  if (helpers_.empty()) return;
  try {
    // In reverse, so that each has the same share of the next job, which is in its cache.
    std::lock_guard lock(bench->mutex);
    bench->helpers.insert(bench->helpers.end(), helpers_.rbegin(), helpers_.rend());
  } catch (const std::exception&) {
    // They end by themselves.
  }
}

void Team::run(std::size_t tasks, const Job& job, bool backwards) {
  const auto poll = [this] { board_->attempt([this] { checkpoint(0); }); };
  board_->post(tasks, job, backwards);
  board_->run_tasks(0, poll);
  if (!wait_awake([this] { return board_->finished(); })) {
    for (; !board_->finished(); poll()) std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  if (board_->failed()) std::rethrow_exception(board_->take_error());
}

void Team::checkpoint(int worker) {
  if (board_->failed()) throw Interrupted();
  if (worker != 0 || !runtime_.interrupted || Clock::now() - last_poll_ < kPollInterval) return;
  last_poll_ = Clock::now();
  if (runtime_.interrupted()) throw Interrupted();
}

}  // namespace dcrf
