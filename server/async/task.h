// Coroutines, so that code which waits for a client, a disk or a round reads from top to bottom and
// yet holds no thread while it waits.

// Keep `?:` out of any statement that has `co_await` in it: GCC 12 destroys the temporaries of the
// branch that was not taken.

#pragma once

#include <atomic>
#include <coroutine>
#include <exception>
#include <future>
#include <optional>
#include <utility>

#include "gradus/core/base/error.h"

namespace gradus::async {

// Memory for coroutines' frames. A step makes several that are too large for malloc's own
// per-thread cache, so each thread keeps a few of each size. Any thread may free a frame.
void* AllocateFrame(size_t bytes);
void FreeFrame(void* frame, size_t bytes) noexcept;

// Where a coroutine leaves its value.
template <class T>
struct Returned {
  void return_value(T returned) { value.emplace(std::move(returned)); }
  T Take() { return *std::move(value); }  // NOLINT(bugprone-unchecked-optional-access)

  std::optional<T> value;
};

template <>
struct Returned<void> {
  void return_void() {}
  void Take() {}
};

// The result of a coroutine, which starts when it is awaited. It may go on on another thread after
// any co_await. Its reference parameters must outlive it, which they do if it is awaited at once.
//
// GCC 12 can destroy a braced temporary twice in an expression that has co_await in it, and
// mishandles co_await in a condition or in the arms of ?:. Give such values names first.
template <class T = void>
class [[nodiscard]] Task {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming): the language fixes this name.
  class promise_type : public Returned<T> {
   public:
    static void* operator new(size_t bytes) { return AllocateFrame(bytes); }
    static void operator delete(void* frame, size_t bytes) { FreeFrame(frame, bytes); }

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    void unhandled_exception() { exception_ = std::current_exception(); }

    auto final_suspend() noexcept {
      struct ResumeCaller : std::suspend_always {
        void await_suspend(std::coroutine_handle<promise_type> self) noexcept {
          if (self.promise().rendezvous_.exchange(true)) self.promise().caller_.resume();
        }
      };
      return ResumeCaller();
    }

   private:
    friend Task;

    std::coroutine_handle<> caller_;
    // Of the coroutine's end and its caller's suspension, whichever comes second continues the
    // caller. Unlike symmetric transfer, this keeps the stack flat in unoptimised builds too.
    std::atomic<bool> rendezvous_ = false;
    std::exception_ptr exception_;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const noexcept { return false; }

  bool await_suspend(std::coroutine_handle<> caller) noexcept {
    handle_.promise().caller_ = caller;
    handle_.resume();
    return !handle_.promise().rendezvous_.exchange(true);
  }

  T await_resume() {
    promise_type& promise = handle_.promise();
    if (promise.exception_) std::rethrow_exception(promise.exception_);
    return promise.Take();
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// The result of a coroutine that nothing awaits, and that frees itself when it ends. It must not
// throw.
//
// It does not start by itself. GCC 15's code for a call uses the frame after the coroutine has
// first suspended, by which time another thread could have finished the coroutine and freed the
// frame.
struct [[nodiscard]] Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Detached get_return_object() {
      return {std::coroutine_handle<promise_type>::from_promise(*this)};
    }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };

  // Runs the coroutine on this thread until it first suspends.
  void Start() const { handle.resume(); }

  std::coroutine_handle<> handle;
};

template <class T>
Detached Fulfil(Task<T> task, std::promise<T> promise) {
  try {
    T result = co_await task;
    promise.set_value(std::move(result));
  } catch (...) {
    promise.set_exception(std::current_exception());
  }
}

// Blocks this thread until `task` has finished. No thread of a Scheduler may call it.
template <class T>
T Wait(Task<T> task) {
  std::promise<T> promise;
  std::future<T> future = promise.get_future();
  Fulfil(std::move(task), std::move(promise)).Start();
  return future.get();
}

}  // namespace gradus::async

// GRADUS_RETURN_IF_ERROR and GRADUS_ASSIGN_OR_RETURN, for coroutines.
#define GRADUS_CO_RETURN_IF_ERROR(...)                \
  do {                                                \
    absl::Status gradus_status = __VA_ARGS__;         \
    if (!gradus_status.ok()) co_return gradus_status; \
  } while (false)

#define GRADUS_CO_ASSIGN_OR_RETURN(target, ...) \
  GRADUS_CO_ASSIGN_VIA(GRADUS_RESULT_NAME(__LINE__), target, __VA_ARGS__)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GRADUS_CO_ASSIGN_VIA(result, target, ...) \
  auto result = __VA_ARGS__;                      \
  if (!result.ok()) co_return result.status();    \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
