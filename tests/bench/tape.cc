// Runs a tape that tape.py has traced.

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace {

// The operations are in the order of OPS in tape.py.
enum Kind : uint8_t {
  kLeaf,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kPow,
  kSin,
  kCos,
  kTan,
  kExp,
  kLog,
  kSqrt,
  kAtan,
  kAbs,
  kTanh,
  kAtan2,
  kLess,
  kPick
};

// The operands are the places of earlier results.
struct Operation {
  int32_t kind;
  int32_t a;
  int32_t b;
  int32_t condition;
};

double Forward(int32_t kind, double a, double b, bool condition) {
  switch (kind) {
    case kAdd:
      return a + b;
    case kSub:
      return a - b;
    case kMul:
      return a * b;
    case kDiv:
      return a / b;
    case kPow:
      return std::pow(a, b);
    case kSin:
      return std::sin(a);
    case kCos:
      return std::cos(a);
    case kTan:
      return std::tan(a);
    case kExp:
      return std::exp(a);
    case kLog:
      return std::log(a);
    case kSqrt:
      return std::sqrt(a);
    case kAtan:
      return std::atan(a);
    case kAbs:
      return std::abs(a);
    case kTanh:
      return std::tanh(a);
    case kAtan2:
      return std::atan2(a, b);
    case kLess:
      return a < b ? 1 : 0;
    default:
      return condition ? a : b;
  }
}

struct Adjoints {
  double a = 0;
  double b = 0;
};

// `r` is the operation's result, and `d` is its adjoint.
Adjoints Backward(int32_t kind, double a, double b, bool condition, double r, double d) {
  switch (kind) {
    case kAdd:
      return {d, d};
    case kSub:
      return {d, -d};
    case kMul:
      return {d * b, d * a};
    case kDiv:
      return {d / b, -d * r / b};
    case kPow:
      return {d * b * std::pow(a, b - 1), a > 0 ? d * r * std::log(a) : 0};
    case kSin:
      return {d * std::cos(a)};
    case kCos:
      return {-d * std::sin(a)};
    case kTan:
      return {d * (1 + r * r)};
    case kExp:
      return {d * r};
    case kLog:
      return {d / a};
    case kSqrt:
      return {d / (2 * r)};
    case kAtan:
      return {d / (1 + a * a)};
    case kAbs:
      return {a < 0 ? -d : d};
    case kTanh:
      return {d * (1 - r * r)};
    case kAtan2:
      return {d * b / (a * a + b * b), -d * a / (a * a + b * b)};
    case kPick:
      return condition ? Adjoints{d, 0} : Adjoints{0, d};
    default:
      return {};
  }
}

}  // namespace

// The first `n` of `values` are the point, and the first `n` of `adjoints` become the gradient.
extern "C" double RunTape(int n, int size, const Operation* tape, double* values,
                          double* adjoints) {
  for (int i = n; i < size; ++i) {
    const auto [kind, a, b, condition] = tape[i];
    if (kind != kLeaf) values[i] = Forward(kind, values[a], values[b], values[condition] != 0);
  }
  std::fill_n(adjoints, size, 0);
  adjoints[size - 1] = 1;
  for (int i = size - 1; i >= n; --i) {
    const auto [kind, a, b, condition] = tape[i];
    if (adjoints[i] == 0) continue;
    const Adjoints parts =
        Backward(kind, values[a], values[b], values[condition] != 0, values[i], adjoints[i]);
    adjoints[a] += parts.a;
    adjoints[b] += parts.b;
  }
  return values[size - 1];
}
