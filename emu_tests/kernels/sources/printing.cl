// printf becomes a call of this only after the library is linked, so something must ask for it before.
global char *__printf_alloc(uint);
global char *reserve(uint size) { return __printf_alloc(size); }

kernel void talk(global int *x) {
  int i = x[__builtin_amdgcn_workgroup_id_x()];
  printf("a:%d %s|%s|%6.2f %f %.1v4hlf\t%c %hd %ld %v3hhd %#v2hx\n", i, "b:c", "", i / 4.f, i / 3.,
         (float4)(1, -2, 3, i), (char)66, (short)i, (long)i << 33, (char3)(1, -2, i), (ushort2)(1, i));
  printf("plain\n");
}
