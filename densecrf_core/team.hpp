// The threads of one call. They end with it, so nothing is left running to upset a fork.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace dcrf {

// What the caller grants to one call.
struct Runtime {
  int threads = 1;
  bool (*interrupted)() = nullptr;  // Polled on the calling thread only.
};

struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

// Treats denormals as zero on this thread while it lives. They are up to 100 times slower.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  [[maybe_unused]] unsigned saved_mode_ = 0;
};

class Team {
 public:
  using Job = std::function<void(std::size_t task, int worker)>;

  // A job of few `points` gets no threads: starting them would cost more than they save.
  Team(Runtime runtime, std::size_t points);
  ~Team();

  int size() const { return size_; }

  // Runs job(0..tasks-1, worker) in no fixed order, and rethrows the first exception.
  void run(std::size_t tasks, const Job& job);

  // Throws if the call was interrupted or has failed. A task that may be long calls it often.
  void checkpoint(int worker);

 private:
  void serve(int worker);
  bool run_one_task(int worker);
  void fail(std::exception_ptr error);

  Runtime runtime_;
  int size_;
  FlushDenormals flush_;
  std::vector<std::thread> workers_;
  std::chrono::steady_clock::time_point last_poll_ = std::chrono::steady_clock::now();

  // A worker reads these two only while it holds a task, when they cannot change.
  const Job* job_ = nullptr;
  std::size_t tasks_ = 0;
  std::atomic<std::size_t> unclaimed_{0}, unfinished_{0};
  std::atomic<bool> failed_{false}, closing_{false};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace dcrf
