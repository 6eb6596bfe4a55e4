// A C++ extension for Python that unwinds in the three ways that a second unwinder breaks.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

namespace
{

std::atomic<int> destroyed;

struct Counted {
    ~Counted()
    {
        destroyed++;
    }
};

void *exit_thread(void *)
{
    Counted local;
    pthread_exit(nullptr);
}

void *await_cancellation(void *)
{
    Counted local;
    for (;;)
        pause();
}

void throw_through_libc()
{
    std::once_flag once;
    try {
        std::call_once(once, [] {
            Counted local;
            throw 1;
        });
    } catch (int) {
        return;
    }
}

} // namespace

// Returns the number of destructors that ran, which should be 3.
extern "C" int unwind_three_ways()
{
    pthread_t exiting, cancelled;
    pthread_create(&exiting, nullptr, exit_thread, nullptr);
    pthread_create(&cancelled, nullptr, await_cancellation, nullptr);
    pthread_cancel(cancelled);
    pthread_join(exiting, nullptr);
    pthread_join(cancelled, nullptr);
    throw_through_libc();
    return destroyed;
}
