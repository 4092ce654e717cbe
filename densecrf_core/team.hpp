// The threads of one call. There is no standing pool to upset a fork: a thread lingers for a few
// milliseconds in case another call follows, and then ends.
#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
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

// Treats denormals as zero on this thread while it lives. Only x86 needs it: there they are slow.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  unsigned saved_mode_ = 0;
};

class Helper;
class TaskBoard;

class Team {
 public:
  using Job = std::function<void(std::size_t task, int worker)>;

  // A job of few `points` gets no threads: starting them would cost more than they save.
  Team(Runtime runtime, std::size_t points);
  ~Team();

  int size() const { return static_cast<int>(helpers_.size()) + 1; }

  // Runs job(0..tasks-1, worker) in no fixed order, and rethrows the first exception. The caller is
  // worker 0, and never waits for a thread that has not begun a task.
  // With `backwards`, each worker has the same share of them but starts at its other end.
  void run(std::size_t tasks, const Job& job, bool backwards = false);

  // Throws if the call was interrupted or has failed. A task that may be long calls it often.
  void checkpoint(int worker);

 private:
  Runtime runtime_;
  std::vector<std::shared_ptr<Helper>> helpers_;
  FlushDenormals flush_;
  std::shared_ptr<TaskBoard> board_;
  std::chrono::steady_clock::time_point last_poll_ = std::chrono::steady_clock::now();
};

}  // namespace dcrf
