"""Makes the problems of S2MPJ quick to evaluate.

S2MPJ takes milliseconds to seconds an evaluation. So each problem's value is traced once into a tape
of operations, which tape.cc runs forwards for the value and backwards for the gradient. A new tape is
checked against S2MPJ's own value and gradient.
"""

import ctypes
import importlib
import importlib.util
import inspect
import pathlib
import sys
import textwrap
import types

import numpy as np
from harness import BUILD

CACHE = BUILD.parent / "cutest"
S2MPJ = pathlib.Path(importlib.util.find_spec("optiprofiler").origin).parent / "problem_libs/s2mpj"

# They are in the order of tape.cc.
OPS = (
    *("leaf", "add", "sub", "mul", "div", "pow", "sin", "cos", "tan", "exp", "log", "sqrt"),
    *("arctan", "abs", "tanh", "arctan2", "less", "pick"),
)

# The trace that is being made.
RECORD = types.SimpleNamespace(tape=[], values=[], constants={}, path=[], taken=[])


class Node:
    """A number that records how it was computed."""

    def __init__(self, op, *inputs, value=0.0):
        inputs = [Node.of(a).index for a in inputs]
        self.index = len(RECORD.tape)
        RECORD.tape.append((OPS.index(op), *inputs, *[0] * (3 - len(inputs))))
        RECORD.values.append(value)

    @staticmethod
    def of(a):
        a = a.item() if isinstance(a, np.ndarray) else a
        if isinstance(a, Node):
            return a
        if float(a) not in RECORD.constants:
            RECORD.constants[float(a)] = Node("leaf", value=float(a))
        return RECORD.constants[float(a)]

    def __bool__(self):
        """This is a branch, and `branches` runs every path."""
        for node, choice in zip(RECORD.taken, RECORD.path, strict=False):
            if node is self:
                return choice
        RECORD.taken.append(self)
        if len(RECORD.taken) > len(RECORD.path):
            RECORD.path.append(True)
        return RECORD.path[len(RECORD.taken) - 1]

    def __add__(self, other):
        return self if _is(other, 0) else Node("add", self, other)

    def __mul__(self, other):
        return self if _is(other, 1) else 0.0 if _is(other, 0) else Node("mul", self, other)

    def __sub__(self, other):
        return Node("sub", self, other)

    def __rsub__(self, other):
        return Node("sub", other, self)

    def __truediv__(self, other):
        return self if _is(other, 1) else Node("div", self, other)

    def __rtruediv__(self, other):
        return Node("div", other, self)

    def __pow__(self, other):
        return self * self if _is(other, 2) else Node("pow", self, other)

    def __rpow__(self, other):
        return Node("pow", other, self)

    def __neg__(self):
        return 0.0 - self

    def __pos__(self):
        return self

    def __abs__(self):
        return Node("abs", self)

    def __lt__(self, other):
        return Node("less", self, other)

    def __gt__(self, other):
        return Node("less", other, self)

    def __le__(self, other):
        return 1.0 - (self > other)

    def __ge__(self, other):
        return 1.0 - (self < other)

    def __ne__(self, other):
        return bool(self if _is(other, 0) else self - other)

    def __eq__(self, other):
        return not self.__ne__(other)

    __radd__, __rmul__ = __add__, __mul__


def _is(a, number):
    return not isinstance(a, (Node, np.ndarray)) and a == number


def _scalar(a):
    return a.item() if isinstance(a, np.ndarray) else a


class TracedNumpy:
    def zeros(self, shape):
        return np.full(shape, 0.0, dtype=object)

    def cosh(self, a):
        return (self.exp(a) + self.exp(-a)) / 2

    def sign(self, a):
        return (a > 0) - (a < 0)

    def __getattr__(self, name):
        op = {"absolute": "abs"}.get(name, name)
        if op not in OPS:
            return getattr(np, name)
        return lambda *a: (
            Node(op, *a) if any(isinstance(_scalar(b), Node) for b in a) else getattr(np, name)(*a)
        )


def branches(call, path=()):
    RECORD.path, RECORD.taken = list(path), []
    result = _scalar(call())
    taken = RECORD.taken
    for k in reversed(range(len(path), len(taken))):
        other = branches(call, (*path, *[True] * (k - len(path)), False))
        result = Node("pick", result, other, taken[k])
    return result


def original(name):
    sys.path.extend(str(S2MPJ / folder) for folder in ("src", "src/python_problems"))
    name, *arguments = name.split(":")
    problem = getattr(importlib.import_module(name), name)(*map(int, arguments))
    problem.getglobs()
    return problem


def trace(name):
    p = original(name)
    RECORD.tape, RECORD.values, RECORD.constants = [], [], {}
    x = np.array([Node("leaf") for _ in range(p.n)], dtype=object)
    scope = {"np": TracedNumpy(), "to_scalar": _scalar}

    def call(function, argument, index):
        if function not in scope:
            text = textwrap.dedent(inspect.getsource(getattr(p, function)))
            exec(text.replace("import numpy as np", "").replace("@staticmethod", ""), scope)
        return branches(lambda: scope[function](p, 1, argument, index))

    def entry(table, i):
        table = getattr(p, table, ())
        return table[i] if i < len(table) else None

    total = 0.0
    if hasattr(p, "H"):
        h = p.H.tocoo()
        total = sum(
            x[i] * x[j] * (0.5 * float(v)) for i, j, v in zip(h.row, h.col, h.data, strict=True)
        )
    linear, elements = p.A.tocsr() if hasattr(p, "A") else None, {}
    for i in map(int, getattr(p, "objgrps", ())):
        inner = 0.0 if entry("gconst", i) is None else -float(_scalar(p.gconst[i]))
        if linear is not None and i < linear.shape[0]:
            for k in range(linear.indptr[i], linear.indptr[i + 1]):
                inner = inner + x[linear.indices[k]] * float(linear.data[k])
        for k, e in enumerate(() if entry("grelt", i) is None else p.grelt[i]):
            if e not in elements:
                elements[e] = call(p.elftype[e], x[np.array(list(p.elvar[e]))].reshape(-1, 1), e)
            inner = inner + elements[e] * (
                1.0 if entry("grelw", i) is None else float(p.grelw[i][k])
            )
        if entry("grftype", i) not in (None, "TRIVIAL"):
            inner = call(p.grftype[i], inner, i)
        scale = entry("gscale", i)
        total = total + inner / (float(scale) if scale is not None and abs(scale) > 1e-15 else 1.0)
    Node("add", total, 0.0)
    return {
        "tape": np.array(RECORD.tape, np.int32),
        "values": np.array(RECORD.values),
        "x0": p.x0.ravel(),
        "bounds": [p.xlower.ravel(), p.xupper.ravel()],
    }


def _runner(saved):
    run = ctypes.CDLL(str(BUILD / "tests/bench/libtape.so")).RunTape
    run.restype, run.argtypes = ctypes.c_double, [ctypes.c_int] * 2 + [ctypes.c_void_p] * 3
    operations, values, size = saved["tape"], saved["values"], saved["x0"].size
    adjoints = np.zeros(values.size)

    def fg(x):
        values[:size] = x
        value = run(size, values.size, *(a.ctypes.data for a in (operations, values, adjoints)))
        return value, adjoints[:size].copy()

    return fg


def _check(name, traced):
    shaken = traced["x0"] * (1 + 0.01 * np.random.default_rng(0).normal(size=traced["x0"].size))
    x = np.clip(shaken + 1e-6, *traced["bounds"])
    (f, g), (true_f, true_g) = _runner(traced)(x), original(name).fgx(x.reshape(-1, 1))
    assert abs(f - true_f) <= 1e-6 * abs(true_f), name
    assert np.abs(g - true_g.ravel()).max() <= 1e-6 * np.abs(true_g).max(), name


def load(name):
    """The start, the function that gives the value and the gradient, and the bounds."""
    file = CACHE / f"{name.replace(':', '_')}.npz"
    if not file.exists():
        traced = trace(name)
        _check(name, traced)
        CACHE.mkdir(exist_ok=True)
        np.savez(file, **traced)
    saved = np.load(file)
    return saved["x0"].astype(float), _runner(saved), tuple(saved["bounds"].astype(float))
