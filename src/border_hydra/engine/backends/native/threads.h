// Shares a program's tiles out among threads.

struct Memory {  // program.py fills it in
  char *scratch, **slots, *private_memory;
  long private_bytes, threads;
  // OpenMP's GOMP_parallel, from PyTorch's own runtime. A second pool would spin on the cores that its threads need.
  void (*parallel)(void (*)(void*), void*, unsigned, unsigned);
};

// While one lives, its thread counts numbers below 1e-38 as zero. A dead unit's moments decay into that range, where
// Intel's arithmetic is many times slower. Every thread does the same, so that all round alike.
struct DenormalsFlushed {
#if defined(__SSE2__)
  unsigned before = __builtin_ia32_stmxcsr();
  DenormalsFlushed() { __builtin_ia32_ldmxcsr(before | 0x8040); }
  ~DenormalsFlushed() { __builtin_ia32_ldmxcsr(before); }
#elif defined(__aarch64__)
  unsigned long before;
  DenormalsFlushed() {
    asm volatile("mrs %0, fpcr" : "=r"(before));
    asm volatile("msr fpcr, %0" : : "r"(before | 1 << 24));
  }
  ~DenormalsFlushed() { asm volatile("msr fpcr, %0" : : "r"(before)); }
#endif
};

// Calls work(share, own) for each share, where `own` is the calling thread's private memory. A thread takes the next
// share whenever it is free.
template <class Work> INLINE void share_out(Memory* memory, long shares, Work work) {
  struct Job { Memory* memory; long shares; Work work; long threads, taken; } job{memory, shares, work, 0, 0};
  void (*take_shares)(void*) = [](void* given) {
    Job& job = *(Job*)given;
    DenormalsFlushed flushed;
    long thread = __atomic_fetch_add(&job.threads, 1, __ATOMIC_RELAXED);
    char* own = job.memory->private_memory + thread * job.memory->private_bytes;
    for (long share; (share = __atomic_fetch_add(&job.taken, 1, __ATOMIC_RELAXED)) < job.shares;) job.work(share, own);
  };
  // Always with all threads, as OpenMP ends those that a smaller team leaves out.
  if (memory->threads > 1) memory->parallel(take_shares, &job, memory->threads, 0);
  else take_shares(&job);
}
