#include "gradus/core/search/directions/initial_matrix.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/linalg/algebra.h"

namespace gradus::core {
namespace {

// CUTEst needs the same evaluations, to 2%, for a fading of 0.5 to 0.85 or a pull of 0.01 to 0.5.
constexpr double kFading = 0.7;  // What a pair weighs in the learned diagonal, beside the next.
constexpr double kPull = 0.03;   // What the last diagonal weighs, beside the first pair.

// No entry of a shape is less than this share of the largest, so that every parameter can move.
constexpr double kLeastEntry = 1e-16;
// The sizes are the user's own word, so they may differ by far more.
constexpr double kLeastSquare = 1e-100;

constexpr size_t kShapesBeforeSize = 3;

Vector Normalised(const Vector& shape) {
  const double largest = MaxAbs(shape);
  return Map([=](double entry) { return std::max(entry / largest, kLeastEntry); }, shape);
}

std::vector<Vector> Shapes(const Vector& point, const LearnedDiagonal& diagonal, bool by_size) {
  const size_t n = point.size();
  const Vector ones = Vector::Filled(DataType::kFloat64, n, 1);
  const Vector& e = diagonal.entries.empty() ? ones : diagonal.entries;
  std::vector<Vector> shapes{ones, e, Map([](double entry) { return std::sqrt(entry); }, e)};
  if (!by_size) return shapes;
  // A parameter that is zero has no size, and takes the mean of the others'.
  const double largest = MaxAbs(point);
  const Vector size = Map([=](double x) { return largest > 0 ? std::abs(x) / largest : 1; }, point);
  const double mean = Sum(size) / static_cast<double>(n);
  shapes.push_back(
      Map([=](double x) { return std::max(x > 0 ? x * x : mean * mean, kLeastSquare); }, size));
  return shapes;
}

// e = √(a / b) minimises the fading sum of (s·s/e + y·ey) / s·y over the pairs, where a and b are
// the sums of s² / s·y and of y² / s·y. The pull towards the last e keeps a parameter that never
// moves finite.
LearnedDiagonal WithPair(const LearnedDiagonal& old, const CurvaturePair& pair) {
  const DataType type = pair.s.type();
  const size_t n = pair.s.size();
  const auto or_filled = [&](const Vector& vector, double entry) {
    return vector.empty() ? Vector::Filled(type, n, entry) : vector;
  };
  const auto add_square = [sy = pair.sy](double sum, double x) {
    return kFading * sum + x * x / sy;
  };
  const Vector a = Map(add_square, or_filled(old.s_squares, 0), pair.s);
  const Vector b = Map(add_square, or_filled(old.y_squares, 0), pair.y);
  const Vector e = or_filled(old.entries, 1);

  const double pull = kPull / static_cast<double>(old.pairs_seen + 1) / static_cast<double>(n);
  const double a_pull = pull * SumOf(std::divides(), a, e);
  const double b_pull = pull * Dot(b, e);
  const auto root = [=](double a_i, double b_i, double e_i) {
    return std::sqrt((a_i + a_pull * e_i) / (b_i + b_pull / e_i));
  };
  LearnedDiagonal next{a.As(type), b.As(type), Normalised(Map(root, a, b, e)).As(type),
                       old.pairs_seen + 1};
  const bool overflows = next.s_squares.FirstNonFinite() || next.y_squares.FirstNonFinite() ||
                         next.entries.FirstNonFinite();
  return overflows ? LearnedDiagonal() : next;
}

// The two steps of Barzilai and Borwein in the metric of a diagonal d. Each is a γ for which γdy is
// close to s.
struct Steps {
  double shorter;  // s·y / y·dy
  double longer;   // s·(s/d) / s·y

  Steps(const Vector& d, const CurvaturePair& pair) {
    shorter = pair.sy / SumOf([](double y, double d_i) { return y * (d_i * y); }, pair.y, d);
    longer = SumOf([](double s, double d_i) { return s * (s / d_i); }, pair.s, d) / pair.sy;
  }

  // It is 1 if dy is parallel to s, and otherwise more.
  double misfit() const { return longer / shorter; }
  // γ = shorter^¾ longer^¼.
  double gamma() const { return shorter * std::sqrt(std::sqrt(misfit())); }
};

Vector Blend(const std::vector<Vector>& shapes, const std::vector<ShapeFit>& fits) {
  Vector sum = Scaled(fits[0].weight, shapes[0]);
  for (size_t j = 1; j < std::min(shapes.size(), fits.size()); ++j)
    AddScaled(sum, fits[j].weight, shapes[j]);
  return sum;
}

}  // namespace

Vector InitialMatrix(const Vector& point, const DirectionMemory& memory) {
  return Blend(Shapes(point, memory.diagonal, memory.shapes.size() > kShapesBeforeSize),
               memory.shapes);
}

void FitInitialMatrix(const CurvaturePair& pair, const CurvaturePair& unexplained,
                      const Vector& point, bool by_size, DirectionMemory& memory) {
  std::vector<Vector> shapes = Shapes(point, memory.diagonal, by_size);
  std::vector<ShapeFit>& fits = memory.shapes;
  fits.resize(shapes.size());
  // The shapes are judged before they have seen the pair. An old misfit fades by square roots.
  for (size_t j = 0; j < shapes.size() && !memory.pairs.empty(); ++j)
    fits[j].misfit = std::sqrt(fits[j].misfit) * Steps(shapes[j], unexplained).misfit();

  memory.diagonal = WithPair(memory.diagonal, pair);
  shapes = Shapes(point, memory.diagonal, by_size);
  const double least = std::ranges::min(fits, {}, &ShapeFit::misfit).misfit;
  for (size_t j = 0; j < shapes.size(); ++j) {
    const double share = least / fits[j].misfit;
    fits[j].weight = share * share * Steps(shapes[j], unexplained).gamma();
  }
  const double gamma = Steps(Blend(shapes, fits), unexplained).gamma();
  for (ShapeFit& fit : fits) fit.weight *= gamma;
}

}  // namespace gradus::core
