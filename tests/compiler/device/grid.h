// CUDA's thread grid on one host thread. Each thread of a group is a fibre that yields at a barrier.
// Groups, and the threads of every other group, run backwards, so that code which needs an order fails.
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

static struct { unsigned x, y; } threadIdx, blockIdx;
template <class T> static void atomicAdd(T* place, T term) { *place += term; }

enum { MOST_THREADS = 256, STACK_BYTES = 1 << 15 };
static jmp_buf scheduler, fibres[MOST_THREADS];
static int current, finished, started;
static void (*job)(const long long*);
static const long long* job_arguments;

static void __attribute__((noinline)) __syncthreads() {
  if (!_setjmp(fibres[current])) _longjmp(scheduler, 1);
}

static void fibre() {
  for (;;) {
    __syncthreads();
    job(job_arguments);
    finished++;
  }
}

static void __attribute__((noinline)) resume(int thread) {
  static char stacks[MOST_THREADS][STACK_BYTES];
  static ucontext_t context;
  current = thread;
  if (_setjmp(scheduler)) return;
  if (thread < started) _longjmp(fibres[thread], 1);
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[started++];
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fibre, 0);
  setcontext(&context);
}

// Returns 1 if only some threads of a group reached a barrier.
static int run_grid(void (*kernel)(const long long*), bool has_barrier, int groups, int x, int y, const long long* arguments) {
  job = kernel, job_arguments = arguments;
  while (has_barrier && started < x * y) resume(started);
  for (int group = groups - 1; group >= 0; group--) {
    blockIdx.x = group;
    for (finished = 0; finished < x * y;) {
      for (int turn = 0; turn < x * y; turn++) {
        int thread = group % 2 ? turn : x * y - 1 - turn;
        threadIdx.x = thread % x, threadIdx.y = thread / x;
        if (has_barrier) resume(thread);
        else kernel(arguments), finished++;
      }
      if (finished && finished < x * y) return 1;
    }
  }
  return 0;
}
