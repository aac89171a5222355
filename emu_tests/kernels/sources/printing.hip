#define DEVICE __attribute__((device))
extern "C" DEVICE int printf(const char *, ...);
extern "C" DEVICE long __ockl_devmem_request(long, long);

extern "C" __attribute__((global)) void talk(int *x, char *text) {
  int item = __builtin_amdgcn_workitem_id_x(), group = __builtin_amdgcn_workgroup_id_x();
  // The last wave speaks first.
  if (item == 69) printf("group %d: \"%s\"; &c // it's\t%*d%%\n", group, text, 4, x[group]);
  __builtin_amdgcn_s_barrier();
  if (item % 33 == 0) printf("%d %.2f %lld %c %x %u %s %d\n", item, x[item] / 8.f,
                             (long long)x[item] << 33, 'a' + group, x[item], x[item], "and", -item);
  __builtin_amdgcn_s_barrier();
  if (item == 0) printf(text);
  if (x[group] == 1000) __builtin_trap();
  if (x[group] == 2000) __ockl_devmem_request(0, 64);
}
