#include "team.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#define DCRF_X86
#endif

namespace dcrf {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kPointsPerThread = 6000;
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

// What a team's threads share. It outlives the team if one of them is late.
class TaskBoard {
 public:
  explicit TaskBoard(std::size_t workers) : stretches_(workers) {}

  void post(std::size_t tasks, const Team::Job& job, bool backwards) {
    {
      std::lock_guard lock(mutex_);
      job_ = &job;
      backwards_ = backwards;
      for (std::size_t i = 0, count = stretches_.size(); i < count; ++i) {
        stretches_[i].next = stretches_[i].begin = tasks * i / count;
        stretches_[i].end = tasks * (i + 1) / count;
      }
      unfinished_ = tasks;
      unclaimed_ = tasks;
    }
    if (tasks > 1) wake_.notify_all();
  }

  void close() {
    {
      std::lock_guard lock(mutex_);
      closed_ = true;
    }
    wake_.notify_all();
  }

  void serve(int worker) {
    const auto has_news = [this] { return unclaimed_ > 0 || closed_; };
    while (!closed_) {
      if (run_one_task(worker) || wait_awake(has_news)) continue;
      std::unique_lock lock(mutex_);
      wake_.wait(lock, has_news);
    }
  }

  bool run_one_task(int worker) {
    std::size_t left = unclaimed_;
    do {
      if (left == 0) return false;
    } while (!unclaimed_.compare_exchange_weak(left, left - 1));
    attempt([&] { (*job_)(pick_task(worker), worker); });
    --unfinished_;
    return true;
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
  // Each worker starts on its own stretch of the tasks, and then helps with the others. Threads
  // that worked side by side would wait for the same fresh pages, and share cache lines.
  struct alignas(64) Stretch {
    std::atomic<std::size_t> next{0};
    std::size_t begin = 0, end = 0;
  };

  // For a worker that has claimed a task, so that one is left.
  std::size_t pick_task(std::size_t worker) {
    for (std::size_t i = worker;; i = (i + 1) % stretches_.size()) {
      Stretch& stretch = stretches_[i];
      if (const std::size_t task = stretch.next++; task < stretch.end) {
        return backwards_ ? stretch.end - 1 - (task - stretch.begin) : task;
      }
    }
  }

  // A worker reads these three only while it holds a task, when no job can be posted.
  const Team::Job* job_ = nullptr;
  bool backwards_ = false;
  std::vector<Stretch> stretches_;
  std::atomic<std::size_t> unclaimed_{0}, unfinished_{0};
  std::atomic<bool> failed_{false}, closed_{false};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

namespace {

struct Assignment {
  std::shared_ptr<TaskBoard> board;
  int worker;
};

// A seat is null if empty, its own address while a thread lingers in it, and then the Assignment
// that a team hands over. In a forked child its thread is gone, and that team does the work alone.
std::atomic<void*> seats[256];

std::unique_ptr<Assignment> linger() {
  for (std::atomic<void*>& seat : seats) {
    void* expected = nullptr;
    if (!seat.compare_exchange_strong(expected, &seat)) continue;
    wait_awake([&] { return seat != &seat; });
    void* found = seat.exchange(nullptr);
    return std::unique_ptr<Assignment>(found == &seat ? nullptr : static_cast<Assignment*>(found));
  }
  return nullptr;
}

void work(std::unique_ptr<Assignment> assignment) {
  const FlushDenormals flush;
  for (; assignment; assignment = linger()) assignment->board->serve(assignment->worker);
}

void assign(std::unique_ptr<Assignment> assignment) {
  for (std::atomic<void*>& seat : seats) {
    void* expected = &seat;
    if (seat == expected && seat.compare_exchange_strong(expected, assignment.get())) {
      assignment.release();
      return;
    }
  }
  std::thread(work, std::move(assignment)).detach();
}

}  // namespace

Team::Team(Runtime runtime, std::size_t points) : runtime_(runtime) {
  const auto wanted =
      std::clamp<std::size_t>(points / kPointsPerThread, 1, std::max(runtime.threads, 1));
  board_ = std::make_shared<TaskBoard>(wanted);
  try {
    for (; size_ < static_cast<int>(wanted); ++size_) {
      assign(std::make_unique<Assignment>(Assignment{board_, size_}));
    }
  } catch (const std::exception&) {
    // The system has no more threads to give, and fewer compute the same result.
  }
}

Team::~Team() { board_->close(); }

void Team::run(std::size_t tasks, const Job& job, bool backwards) {
  const auto poll = [this] { board_->attempt([this] { checkpoint(0); }); };
  board_->post(tasks, job, backwards);
  while (board_->run_one_task(0)) poll();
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
