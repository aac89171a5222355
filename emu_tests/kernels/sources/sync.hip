// Ways in which waves and workgroups cooperate. Each macro can be set so as to break them.
#ifndef RELEASE
#define RELEASE(scope) __builtin_amdgcn_fence(__ATOMIC_RELEASE, scope)
#endif
#ifndef ACQUIRE
#define ACQUIRE(scope) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, scope)
#endif
#ifndef BARRIER
#define BARRIER() __builtin_amdgcn_s_barrier()
#endif
#ifndef ADD
#define ADD(p, x) __hip_atomic_fetch_add(p, x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#endif

#define DEVICE static __attribute__((device, always_inline))
#define SHARED __attribute__((shared))
#define KERNEL(name) extern "C" __attribute__((global)) void name(const int* x, int* y, int* work, int* flags)
#define ITEM int(__builtin_amdgcn_workitem_id_x())
#define GROUP int(__builtin_amdgcn_workgroup_id_x())
#define ID (GROUP * ITEMS + ITEM)
#define AGENT __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT
#define LOCAL __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP
constexpr int GROUPS = 4, ITEMS = 128, ALL = GROUPS * ITEMS;

DEVICE void sync() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  BARRIER();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE void raise(int* flag, int value) {
  RELEASE("agent");
  __hip_atomic_store(flag, value, AGENT);
}

DEVICE void await(int* flag, int least) {
  while (__hip_atomic_load(flag, AGENT) < least) __builtin_amdgcn_s_sleep(1);
  ACQUIRE("agent");
}

DEVICE void lock(int* flag) {
  for (int free = 0; !__hip_atomic_compare_exchange_strong(flag, &free, 1, __ATOMIC_RELAXED, AGENT);) free = 0;
  ACQUIRE("agent");
}

KERNEL(atomics) {
  ADD(y, x[ID]);
  __hip_atomic_fetch_max(y + 1, x[ID], AGENT);
  __hip_atomic_fetch_xor(y + 2, x[ID], AGENT);
  __hip_atomic_fetch_add((short*)(y + 3) + ITEM % 2, short(x[ID]), AGENT);
  __hip_atomic_fetch_add((float*)work, float(x[ID]), AGENT);
  __hip_atomic_fetch_max((double*)work + 1, double(x[ID]), AGENT);
  __hip_atomic_exchange(flags, ID, AGENT);
}

KERNEL(swap_loop) {
  int old = y[0], mine = x[ID];
  while (!__hip_atomic_compare_exchange_strong(y, &old, old + mine, __ATOMIC_RELAXED, AGENT)) {}
}

KERNEL(workgroup_lock) {
  if (ITEM == 0) lock(flags);
  sync();
  y[ITEM] += x[ID];
  sync();
  if (ITEM == 0) raise(flags, 0);
}

KERNEL(wave_lock) {
  int width = __builtin_amdgcn_wavefrontsize();
  if (ITEM % width == 0) lock(flags);
  __builtin_amdgcn_wave_barrier();
  y[ITEM % 64] += ITEM % 64 < 32 || width == 64 ? x[ID] : 0;
  if (width == 32 && ITEM % 64 >= 32) y[ITEM % 64] += x[ID];
  __builtin_amdgcn_wave_barrier();
  if (ITEM % width == 0) raise(flags, 0);
}

KERNEL(last_block) {
  SHARED int is_last;
  work[ID] = x[ID];
  RELEASE("agent");
  sync();
  if (ITEM == 0) is_last = ADD(flags, 1) == GROUPS - 1;
  sync();
  if (!is_last) return;
  ACQUIRE("agent");
  int sum = 0;
  for (int group = 0; group < GROUPS; group++) sum += work[group * ITEMS + ITEM];
  y[ITEM] = sum;
}

// As in stream-K, the first workgroup waits for the later ones.
KERNEL(fix_up) {
  int sum = x[ID];
  if (GROUP) {
    work[ID] = sum;
    sync();
    if (ITEM == 0) raise(flags + GROUP, 1);
    return;
  }
  for (int group = 1; group < GROUPS; group++) {
    if (ITEM == 0) await(flags + group, 1);
    sync();
    sum += work[group * ITEMS + ITEM];
  }
  y[ITEM] = sum;
}

// A workgroup offers its own part, and then the sum so far.
KERNEL(look_back) {
  SHARED int state;
  int sum = work[ID] = x[ID];
  sync();
  if (ITEM == 0) raise(flags + GROUP, 1);
  for (int group = GROUP - 1; group >= 0; group--) {
    if (ITEM == 0) {
      while (!(state = __hip_atomic_load(flags + group, AGENT))) {}
      ACQUIRE("agent");
    }
    sync();
    bool is_whole = state == 2;
    sum += (is_whole ? y : work)[group * ITEMS + ITEM];
    sync();
    if (is_whole) break;
  }
  y[ID] = sum;
  sync();
  if (ITEM == 0) raise(flags + GROUP, 2);
}

DEVICE void grid_barrier(int* count, int round) {
  sync();
  if (ITEM == 0) {
    RELEASE("agent");
    ADD(count, 1);
    await(count, round * GROUPS);
  }
  sync();
}

KERNEL(grid_rounds) {
  int value = x[ID];
#pragma nounroll
  for (int round = 0; round < 3; round++) {
    work[ID] = value;
    grid_barrier(flags, 2 * round + 1);
    value += work[(ID + 200) % ALL];
    grid_barrier(flags, 2 * round + 2);
  }
  y[ID] = value;
}

// The upper 64 work-items hand values to the lower, through one buffer.
DEVICE void hand_over(const int* x, int* y, int* buffer, int* full, int* empty) {
  int sum = 0, lane = ITEM % 64;
#pragma nounroll
  for (int round = 0; round < 3; round++) {
    int* awaited = ITEM < 64 ? full : empty;
    while (__hip_atomic_load(awaited, LOCAL) < 64 * (round + (ITEM < 64))) {}
    ACQUIRE("workgroup");
    if (ITEM < 64) sum += buffer[63 - lane];
    else buffer[lane] = x[ID] * (round + 1);
    RELEASE("workgroup");
    __hip_atomic_fetch_add(ITEM < 64 ? empty : full, 1, LOCAL);
  }
  y[ID] = sum;
}

KERNEL(pipe_in_lds) {
  SHARED int buffer[64], counts[2];
  if (ITEM < 2) counts[ITEM] = 0;
  sync();
  hand_over(x, y, buffer, counts, counts + 1);
}

KERNEL(pipe_in_global) { hand_over(x, y, work + 64 * GROUP, flags + 2 * GROUP, flags + 2 * GROUP + 1); }

DEVICE void announce(const int* x, int* y, int* buffer, int* flag) {
  if (ITEM >= 64 && ITEM < 96) {
    buffer[ITEM - 64] = x[ID];
    RELEASE("workgroup");
    if (ITEM == 64) __hip_atomic_store(flag, 1, LOCAL);
  } else if (ITEM < 32) {
    while (!__hip_atomic_load(flag, LOCAL)) __builtin_amdgcn_s_sleep(1);
    ACQUIRE("workgroup");
    y[ID] = buffer[ITEM];
  }
}

KERNEL(flag_in_lds) {
  SHARED int buffer[32], flag;
  flag = 0;
  sync();
  announce(x, y, buffer, &flag);
}

KERNEL(flag_in_lds_for_global) {
  SHARED int flag;
  flag = 0;
  sync();
  announce(x, y, work + 32 * GROUP, &flag);
}

KERNEL(flag_in_global) { announce(x, y, work + 32 * GROUP, flags + GROUP); }

KERNEL(flag_for_each_lane) {
  SHARED int buffer[64], ready[64];
  if (ITEM < 64) ready[ITEM] = 0;
  sync();
  if (ITEM >= 64) {
    buffer[ITEM - 64] = x[ID];
    RELEASE("workgroup");
    __hip_atomic_store(ready + ITEM - 64, 1, LOCAL);
  } else {
    while (!__hip_atomic_load(ready + ITEM, LOCAL)) {}
    ACQUIRE("workgroup");
    y[ID] = buffer[ITEM];
  }
}

KERNEL(scan_of_flags) {
  SHARED int buffer[ITEMS], counts[4];
  counts[ITEM % 4] = 0;
  sync();
  buffer[ITEM] = x[ID];
  RELEASE("workgroup");
  __hip_atomic_fetch_add(counts + ITEM / 32, 1, LOCAL);
  for (int count = 0; count != ITEMS;) {
    count = 0;
#pragma nounroll
    for (int at = 0; at < 4; at++) count += __hip_atomic_load(counts + at, LOCAL);
  }
  ACQUIRE("workgroup");
  y[ID] = buffer[ITEM ^ 64];
}

KERNEL(lock_in_lds) {
  SHARED int sum, taken;
  sum = taken = 0;
  sync();
  if (ITEM % 64 == 0) {
    while (__hip_atomic_exchange(&taken, 1, LOCAL)) {}
    ACQUIRE("workgroup");
    sum += x[ID];
    RELEASE("workgroup");
    __hip_atomic_store(&taken, 0, LOCAL);
  }
  sync();
  y[GROUP] = sum;
}

// The last to arrive resets the count, and starts a new generation.
KERNEL(generations) {
  int value = x[ID];
#pragma nounroll
  for (int round = 0; round < 3; round++) {
    work[round % 2 * ALL + ID] = value;
    sync();
    if (ITEM == 0) {
      RELEASE("agent");
      if (ADD(flags, 1) == GROUPS - 1) {
        ACQUIRE("agent");
        flags[0] = 0;
        raise(flags + 1, round + 1);
      } else await(flags + 1, round + 1);
    }
    sync();
    value += work[round % 2 * ALL + (ID + 200) % ALL];
  }
  y[ID] = value;
}

// Each value travels in one word with its state, so nothing needs a fence.
KERNEL(packed_look_back) {
  int sum = x[ID], state = 1;
  __hip_atomic_store(work + ID, sum * 4 + 1, AGENT);
  for (int at = ID - ITEMS; at >= 0 && state != 2; at -= ITEMS) {
    int word;
    while (!(word = __hip_atomic_load(work + at, AGENT))) {}
    sum += word >> 2, state = word & 3;
  }
  __hip_atomic_store(work + ID, sum * 4 + 2, AGENT);
  y[ID] = sum;
}

KERNEL(halves_in_turn) {
  short* halves = (short*)work;
  halves[2 * ID] = x[ID];
  sync();
  halves[2 * ID + 1] = 7;
  y[ID] = halves[2 * (ID ^ 64)];
}

KERNEL(exchange) {
  work[ID] = x[ID];
  sync();
  int other = work[ID ^ 64];
  sync();
  work[ID] = other + 1;
  sync();
  y[ID] = work[ID ^ 64];
}

KERNEL(equal_values) {
  work[ITEM % 32] = x[ITEM % 32];
  asm volatile("" ::: "memory");
  y[ITEM % 32] = work[ITEM % 32];
}

KERNEL(in_place) { y[ID] += x[ID]; }

KERNEL(neighbours) {
  ((char*)y)[ITEM * GROUPS + GROUP] += x[ID];
  short* half = (short*)work + GROUP * ITEMS + ITEM % 64 * 2 + ITEM / 64;
  *half += x[ID];
}

// Every wave loads, and only one uses its value.
template <int user> DEVICE void unused(const int* x, int* y) {
  int old = *(volatile int*)(y + GROUP);
  if (ITEM == user) y[GROUP] = old + x[GROUP];
}
KERNEL(unused_after) { unused<0>(x, y); }
KERNEL(unused_before) { unused<127>(x, y); }

// These are races as they stand.
KERNEL(plain_sum) { if (ITEM == 0) y[0] += 1; }
KERNEL(reads_earlier) { work[ID] = x[ID]; y[ID] = GROUP ? work[ID - ITEMS] : 0; }
KERNEL(reads_later) { work[ID] = x[ID]; y[ID] = work[ID + ITEMS]; }
KERNEL(later_uses) {
  int old = *(volatile int*)work;
  if (ID == ITEMS) y[0] = old;
  if (ID == ALL - 1) work[0] = 7;
}
KERNEL(wrong_flag) {
  work[ID] = x[ID];
  sync();
  if (ITEM == 0) raise(flags + GROUP, 1);
  if (GROUP != 2) return;
  if (ITEM == 0) await(flags, 1);
  sync();
  y[ITEM] = work[ITEMS + ITEM];
}
