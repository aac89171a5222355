// Kernels whose mangled names hold each kind of parameter type. The classes stand in for HIP's own.
#define KERNEL __attribute__((global)) void
struct __half { _Float16 x; };
struct __hip_bfloat16 { unsigned short x; };
struct __hip_fp8_e4m3_fnuz { unsigned char x; };
template <class T, unsigned N> struct HIP_vector_type { T x[N]; };
template <class T, int N> struct Pair { T x[N]; };
template <class T> struct Wider { using type = double; };
template <class T> concept Small = sizeof(T) < 8;
template <bool> struct If { using type = void; };
struct Empty {};
enum class Kind : int { one };
typedef float real;
typedef float four __attribute__((ext_vector_type(4)));
typedef short three __attribute__((ext_vector_type(3)));

KERNEL pointers(const real* __restrict__, volatile unsigned*, _Float16*, const __bf16*, long long*, bool*) {}
KERNEL classes(__half*, const __hip_bfloat16*, __hip_fp8_e4m3_fnuz*, HIP_vector_type<int, 2>*, four*) {}
KERNEL indirect(double (*)[4][2], const float&, __attribute__((address_space(1))) const float*) {}
KERNEL opaque(void*, signed char*, float**, Pair<float, 2>*, void (*)(int, float), Kind*, float*) {}
KERNEL empty(Empty, Kind, float*) {}
KERNEL numbers(float, int, unsigned, _Float16, __bf16, __hip_bfloat16, bool, signed char, double) {}
KERNEL vectors(four, three, HIP_vector_type<float, 3>) {}

template <class T> KERNEL constrained(float*) requires Small<T> {}
template KERNEL constrained<int>(float*);

namespace outer::inner {
template <class T, int N, class... Rest>
__attribute__((global)) typename If<(N > 2)>::type
generic(const T*, typename Wider<T>::type*, Pair<Pair<T, 1>, (N >> 1)>*, Rest...) {}
template KERNEL generic<_Float16, 4>(const _Float16*, double*, Pair<Pair<_Float16, 1>, 2>*, int*, float*);
}
