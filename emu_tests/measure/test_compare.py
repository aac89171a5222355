import ctypes
import ctypes.util
import itertools
import json
import math
import platform
import shutil
import subprocess
import unittest

import ml_dtypes
import numpy as np
import pytest

import emu
from emu.measure import Arm, Verdict, assert_no_regression, compare
from emu.measure.timing import interval


class Scripted(Arm):
    """An arm whose clock reads from a script, so that no test depends on real time."""

    def __init__(self, nanoseconds, log=None, name=""):
        self.times, self.log, self.name = itertools.cycle(nanoseconds), log, name

    def __call__(self, x):
        return 2 * x

    def seconds(self, inputs, passes):
        if self.log is not None:
            self.log.append((self.name, len(inputs)))
        return next(self.times) * 1e-9 * passes * len(inputs)


def vectors(rng):
    return rng.standard_normal(50).astype(np.float32)


def test_ratios_and_verdicts():
    arms = {"old": Scripted([1000]), "new": Scripted([200, 250, 400]), "bad": Scripted([3000])}
    report = compare(arms, vectors, rounds=12)
    new = report["new"]
    assert (new.minimum, new.median, new.maximum, new.ratio) == pytest.approx((200, 250, 400, 4))
    assert [arm.verdict for arm in report.arms.values()] == ["control", "faster", "slower"]
    assert json.loads(json.dumps(report.to_dict()))["arms"]["bad"]["verdict"] == "slower"


class Disturbed(Scripted):
    """Every arm reads one `clock`, which gives the factor by which the machine slows each sample."""

    def __init__(self, nanoseconds, clock):
        super().__init__([nanoseconds])
        self.clock = clock

    def seconds(self, inputs, passes):
        return super().seconds(inputs, passes) * next(self.clock)


def disturbed(nanoseconds, clock):
    return {"old": Disturbed(1000, clock), "new": Disturbed(nanoseconds, clock)}


def random_load(seed, sigma):
    return iter(np.random.default_rng(seed).lognormal(0, sigma, 20_000))


@pytest.mark.parametrize("pattern", [[1, 2.44], [1, 1, 2.44, 1], [2.44, 1, 1], [1, 1, 1, 9]])
def test_load_in_step_with_the_samples_gives_no_verdict(pattern):
    report = compare(disturbed(1000, itertools.cycle(pattern)), vectors)
    assert report["new"].verdict in (Verdict.TIE, Verdict.UNSETTLED)
    assert "machine was noisy" in str(report)


def test_more_rounds_settle_it_or_the_report_says_that_they_did_not():
    short, long = (
        compare(disturbed(1100, random_load(0, 0.1)), vectors, seconds=x) for x in (0, 60)
    )
    assert (short["new"].verdict, short["new"].rounds) == (Verdict.UNSETTLED, 11)
    assert "may or may not differ by 3%" in str(short)
    low, high = long["new"].bounds
    assert (
        long["new"].verdict == Verdict.SLOWER and low < 1 / 1.1 < high and long["new"].rounds > 11
    )


@pytest.mark.parametrize(
    ("nanoseconds", "verdict"), [(950, "faster"), (980, "tie"), (1040, "slower")]
)
def test_a_difference_inside_the_margin_is_a_tie(nanoseconds, verdict):
    report = compare({"old": Scripted([1000]), "new": Scripted([nanoseconds])}, vectors, rounds=3)
    assert (report["new"].verdict, report["new"].rounds) == (verdict, 12)


@pytest.mark.parametrize(("count", "bounds"), [(10, None), (11, (1, 11)), (100, (34, 67))])
def test_the_interval_is_the_sign_tests(count, bounds):
    """Of 100 coins, 33 or fewer are heads with chance 0.00044, and 34 or fewer with 0.00089."""
    assert interval(range(count, 0, -1)) == bounds


def test_each_arm_is_timed_beside_the_control_on_every_input_in_both_orders():
    log = []
    compare({name: Scripted([10**7], log, name) for name in "cxy"}, [1, -2, 3])
    assert {count for _, count in log} == {3}
    names = "".join(name for name, _ in log[-66:])
    pairs = [{names[at : at + 2] for at in range(first, 66, 6)} for first in (0, 2, 4)]
    assert pairs == [{"cc"}, {"cx", "xc"}, {"cy", "yc"}]


def test_the_assertion_fails_passes_or_skips():
    def check(nanoseconds, **options):
        arms = {"old": Scripted([1000]), "new": Scripted([nanoseconds])}
        return assert_no_regression(arms, vectors, **options)

    assert check(1040)["new"].verdict == Verdict.TIE
    assert check(500)["new"].verdict == Verdict.FASTER
    assert check(1100, slower_by=0.2)
    with pytest.raises(AssertionError, match="new is more than 5% slower than the control"):
        check(1060)
    with pytest.raises(AssertionError, match="control 'old' differs from the reference"):
        check(1000, reference=abs)
    with pytest.raises(AssertionError, match=r"(?s)new is wrong.*elements differ"):
        assert_no_regression({"old": Scripted([1000]), "new": abs}, vectors)
    with pytest.raises(unittest.SkipTest, match="not settled whether new is"):
        assert_no_regression(disturbed(1000, random_load(0, 0.5)), vectors, seconds=0)


def test_json_has_its_version_and_the_machine(tmp_path):
    compare({"old": Scripted([1000]), "new": Scripted([500])}, vectors).save(tmp_path / "a.json")
    saved = json.loads((tmp_path / "a.json").read_text())
    assert (saved["version"], saved["cpu"]["architecture"]) == (1, platform.machine())
    assert (saved["versions"]["emu"], saved["versions"]["numpy"]) == (
        emu.__version__,
        np.__version__,
    )
    assert saved["arms"]["new"]["bounds"] == pytest.approx([2, 2])


@pytest.mark.parametrize("dtype", ["f4", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, "c8"])
def test_exact_tells_zeros_apart_but_not_nans(dtype):
    def giving(*values):
        return lambda: np.array(values).astype(dtype)

    arms = [
        giving(-0.0, np.nan, 1),
        giving(-0.0, -np.nan, 1),
        giving(0.0, np.nan, 1),
        giving(-0.0, 1, 1),
    ]
    assert [bool(x) for x in faults(arms, [()], exact=True)] == [False, True, True]
    assert [bool(x) for x in faults(arms, [()], tolerance=0)] == [False, False, True]


def test_a_mismatch_shows_values_and_bits():
    arms = [lambda: np.float32([1, -0.0]), lambda: np.float32([1, 0]), lambda: np.array([1, -0.0])]
    zero, wide = faults(arms, [()], exact=True)
    assert zero.endswith("at [1] it has 0.0 (0x00000000), not -0.0 (0x80000000)")
    assert wide.endswith("float64, so it cannot have the bits of float32")
    (integer,) = faults([lambda: np.int16(-2), lambda: np.int16(17)], [()])
    assert integer.endswith("it gives 17 (0x0011), not -2 (0xfffe)")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: np.where(np.arange(50) == 7, x, 2 * x), r"1 of 50 elements differ; at [7]"),
        (lambda x: 2.001 * x, "elements differ"),
        (lambda x: x * np.nan, "it has nan"),
        (lambda x: 2 * x[:-1], "shape (49,)"),
        (lambda x: None, "0 results"),
    ],
)
def test_a_wrong_arm_is_named_and_not_timed(wrong, message):
    report = compare({"old": lambda x: x + x, "[new]": wrong}, vectors, rounds=3)
    assert (report["[new]"].verdict, report["[new]"].median) == (Verdict.WRONG, None)
    assert message in report["[new]"].mismatch
    assert "[new]" in str(report)


@pytest.mark.parametrize(("tolerance", "passes"), [(None, True), (0, False)])
def test_another_order_of_summing_passes_unless_bits_are_asked_for(tolerance, passes):
    arms = {
        "forwards": lambda x: x.cumsum(1)[:, -1],
        "backwards": lambda x: x[:, ::-1].cumsum(1)[:, -1],
    }
    report = compare(
        arms,
        lambda rng: rng.standard_normal((64, 500), np.float32),
        tolerance=tolerance,
        rounds=3,
        seconds=0,
    )
    assert (report["backwards"].mismatch is None) == passes


@pytest.mark.parametrize(
    "result",
    [
        7,
        -2.5,
        True,
        "text",
        [[1], [2, 3]],
        {"a": 1},
        (1, np.arange(3.0)),
        np.array([np.nan]),
        np.zeros(2, ml_dtypes.bfloat16),
    ],
    ids=repr,
)
def test_any_kind_of_result_can_be_checked(result):
    report = compare(
        {"old": lambda: result, "same": lambda: result, "other": lambda: 3},
        [()],
        rounds=3,
        seconds=0,
    )
    assert [arm.mismatch is None for arm in report.arms.values()] == [True, True, False]


def test_arms_may_write_their_arguments_which_are_restored():
    def double(x):
        x += x.copy().clip(-9, 9)

    def negate(x):
        np.negative(x, out=x)

    inputs = [np.array([1, -2, 3])]
    report = compare({"old": double, "same": double, "other": negate}, inputs, rounds=3, seconds=0)
    assert [arm.mismatch is None for arm in report.arms.values()] == [True, True, False]
    assert inputs[0].tolist() == [1, -2, 3]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"reference": abs}, "control 'old' differs from the reference"),
        ({"tolerance": 10}, "deliberately wrong arm passes"),
        ({"tolerance": -1}, "tolerance is -1"),
        ({"arms": {"old": lambda x: None}}, "nothing to check"),
        ({"arms": {"old": 3}}, "Pass the function itself"),
        ({"arms": [abs]}, "must map names"),
        ({"inputs": []}, "no inputs"),
        ({"inputs": None}, "no inputs"),
        ({"exact": True, "tolerance": 0}, "takes no tolerance"),
        ({"outputs": 1}, "position is 1"),
        ({"outputs": 0, "inputs": [3]}, "no writable array"),
        ({"margin": -1}, "margin is -1"),
    ],
)
def test_errors(keywords, message):
    with pytest.raises(emu.EmuError, match=message):
        compare(**({"arms": {"old": lambda x: 2 * x}, "inputs": vectors} | keywords))


C_SOURCE = """
long calls;
void scale(float *y, const float *x, float by, long n) { calls++; while (n--) y[n] = by * x[n]; }
void shift(float *y, const float *x, float by, long n) { while (n--) y[n] = by + x[n]; }
double weigh(const double *x, double by, int n) { return by * x[n - 1]; }
"""


@pytest.fixture
def library(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler to make a user's library")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "arms.so"]
    subprocess.run(command, input=C_SOURCE, text=True, check=True)
    return ctypes.CDLL(str(tmp_path / "arms.so"))


def test_c_functions_that_write_an_array(library):
    report = compare(
        {"scale": library.scale, "shift": library.shift},
        lambda rng: (np.zeros(50, np.float32), vectors(rng), np.float32(-1.5), 50),
        reference=lambda y, x, by, n: by * x,
        rounds=3,
    )
    assert [arm.verdict for arm in report.arms.values()] == [Verdict.CONTROL, Verdict.WRONG]


@pytest.mark.parametrize("reference", [None, lambda y, x, by, n: by * x])
def test_a_void_function_may_leave_what_the_buffer_held(library, reference):
    x, arms = np.float32([1, -2, 3]), [library.scale, library.scale, library.shift]
    unchanged, changed = ((2 * x, x, np.float32(by), 3) for by in (2, -1))
    for inputs, outputs in (([unchanged], 0), ([unchanged, changed], None)):
        same, other = faults(arms, inputs, reference, outputs=outputs)
        assert same is None and "at [0] it has 3.0 (0x40400000), not 2.0" in other


def test_named_outputs_leave_scratch_and_returned_values_out():
    def with_scratch(out, scratch, x):
        out[:] = np.negative(x, out=scratch)
        return "done"

    arms = [lambda out, scratch, x: np.copyto(out, -x), with_scratch, lambda out, scratch, x: -x]
    inputs = [(np.zeros(3), np.zeros(3), np.array([1.0, -2, 3]))]
    assert [bool(x) for x in faults(arms, inputs, outputs=[0])] == [False, True]


def test_c_functions_with_declared_types(library):
    library.weigh.argtypes = [ctypes.c_void_p, ctypes.c_double, ctypes.c_int]
    library.weigh.restype = ctypes.c_double
    arms = {"python": lambda x, by, n: by * x[n - 1], "c": library.weigh}
    assert compare(arms, [(np.array([2.0, -7.0]), 3, 2)], rounds=3, seconds=0)["c"].mismatch is None
    with pytest.raises(emu.EmuError, match="not contiguous"):
        compare(arms, [(np.arange(9.0)[::2], 3, 2)])


@pytest.mark.parametrize("by", [2.0, -0.1, np.float64(1e-3)])
def test_a_double_is_refused_where_the_control_reads_a_float(library, by):
    x = np.float32([1, -2, 3])
    with pytest.raises(emu.EmuError, match=r"Argument 2 goes as a double.*np\.float32\("):
        compare({"old": library.scale, "new": library.scale}, [(np.ones(3, np.float32), x, by, 3)])
    library.weigh.restype = ctypes.c_double
    report = compare({"c": library.weigh}, [(x.astype(float), by, 2)], rounds=3, seconds=0)
    assert report["c"].verdict == Verdict.CONTROL


def test_the_native_loop_makes_every_call_with_its_own_arguments(library):
    from emu.measure.native import CArm

    x = np.array([1, -2], np.float32)
    inputs = [(np.zeros(2, np.float32), x, np.float32(by), 2) for by in (3, -5)]
    CArm(library.scale).seconds(inputs, 1000)
    assert ctypes.c_long.in_dll(library, "calls").value == 2000
    assert [row[0].tolist() for row in inputs] == [[3, -6], [-5, 10]]


def test_a_c_float_has_the_tolerance_of_a_float_and_an_undeclared_result_is_pointed_out():
    sine = ctypes.CDLL(ctypes.util.find_library("m")).sinf
    with pytest.raises(emu.EmuError, match="set restype"):
        compare({"sinf": sine}, [np.float32(-0.7)], lambda x: math.sin(x))
    sine.restype = ctypes.c_float
    report = compare({"sinf": sine}, [np.float32(-0.7)], lambda x: math.sin(x), rounds=3)
    assert report["sinf"].mismatch is None


@pytest.mark.parametrize(
    "pointer", [ctypes.POINTER(ctypes.c_float), np.ctypeslib.ndpointer(np.float32)]
)
def test_an_array_must_have_the_width_that_argtypes_declares(pointer):
    copy = ctypes.CDLL(ctypes.util.find_library("c")).memcpy
    copy.argtypes = pointer, ctypes.c_void_p, ctypes.c_size_t
    with pytest.raises(emu.EmuError, match="is float64, but argtypes says float32"):
        compare({"memcpy": copy}, [(np.zeros(3), np.array([1.0, -2, 3]), 12)])


def faults(arms, inputs, *reference, **keywords):
    report = compare(dict(enumerate(arms)), inputs, *reference, rounds=3, seconds=0, **keywords)
    return [arm.mismatch for arm in report.arms.values()][1:]


@pytest.mark.parametrize("write", [np.copyto, lambda out, x: np.positive(x, out=out)])
@pytest.mark.parametrize("reference", [None, lambda x, *_: x])
def test_an_arm_that_writes_the_wrong_argument_is_wrong(write, reference):
    arms = [lambda x, o, p: write(o, x), lambda x, o, p: write(p, x), lambda x, o, p: x.copy()]
    found = faults(arms, [(np.arange(1.0, 5), np.zeros(4), np.zeros(4))], reference)
    assert found == ["on input 0, it writes argument 2, not 1", None]


def test_an_arm_cannot_widen_its_own_tolerance():
    arms = [lambda x, t=t: x.astype(t) for t in ("f4", "f2", "f8")]
    for reference in (None, lambda x: x.astype(float)):
        narrow, wide = faults(arms, vectors, reference)
        assert "float16, which is narrower than float32" in narrow and wide is None
    assert faults(arms, vectors, tolerance=1e-3) == [None, None]
    assert "not 2049" in faults([int, np.float16], [(2049,)])[0]


def test_dicts_are_compared_by_key():
    arms = [
        lambda x: {"y": x, "z": [x, x[1:]]},
        lambda x: {"z": [x, x[1:]], "y": x + 0},
        lambda x: {"y": x, "z": [x, -x[1:]]},
        lambda x: {"y": x, "zz": [x, x[1:]]},
    ]
    assert [bool(x) for x in faults(arms, vectors)] == [False, True, True]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_tensors_are_results_and_are_restored(dtype):
    torch = pytest.importorskip("torch")
    x, out = (y.to(getattr(torch, dtype)) for y in (torch.arange(1.0, 5), torch.zeros(4)))

    def copy(out, x, size):
        out.copy_(x)

    memcpy = ctypes.CDLL(ctypes.util.find_library("c")).memcpy
    arms = [copy, memcpy, lambda out, x, _: x.clone(), lambda out, x, _: out.clone()]
    assert [bool(y) for y in faults(arms, [(out, x, x.nbytes)])] == [False, False, True]
    assert not out.float().any()


def test_masked_elements_are_rejected():
    masked = np.ma.masked_greater([1.0, 9.0], 5)
    for arm, x in ((np.sum, masked), (lambda _: masked, 0)):
        with pytest.raises(emu.EmuError, match="masked"):
            faults([arm], [(x,)])
