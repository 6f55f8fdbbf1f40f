#include "gradus/core/elementwise/rows.h"

#include <algorithm>
#include <cstring>

#include "gradus/core/elementwise/pass.h"

namespace gradus::core {
namespace {

// There is room here for the tables of any rule, so listing them allocates nothing.
using Tables = absl::InlinedVector<Vector*, kMaxArrays>;

Tables TablesOf(State& state) noexcept {
  Tables tables{&state.request().point};
  for (auto& slot : std::get_if<RuleState>(&state.method)->slots) tables.push_back(&slot.value);
  return tables;
}

}  // namespace

absl::Status CheckRows(const Rows& rows, std::string_view name, size_t row_size, size_t dimension) {
  if (row_size == 0) return Error(kBadRequest, "{} is set, but the session has no row_size", name);
  const size_t count = dimension / row_size;
  const auto outside = std::ranges::find_if(rows, [count](uint64_t row) { return row >= count; });
  if (outside == rows.end()) return absl::OkStatus();
  return Error(kBadRequest, "{} names row {}; the rows are 0 to {}", name, *outside, count - 1);
}

Vector Gather(const Vector& table, const Rows& rows, size_t row_size) {
  Vector part = Vector::Allocate(table.type(), rows.size() * row_size);
  const size_t bytes = row_size * SizeOf(table.type());
  // In a large table every row is a cache miss. Prefetching all rows first lets the misses overlap.
  for (const uint64_t row : rows) {
    for (size_t line = 0; line < std::min<size_t>(bytes, 512); line += 64)
      __builtin_prefetch(&table.bytes()[row * bytes + line]);
  }
  for (size_t i = 0; i < rows.size(); ++i)
    table.bytes().copy(part.mutable_bytes() + i * bytes, bytes, rows[i] * bytes);
  return part;
}

Evaluation SumRepeatedRows(const Evaluation& evaluation, size_t row_size) {
  const Rows given = evaluation.rows.value_or(Rows());
  Rows distinct = given;
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());

  Vector sums = Vector::Filled(DataType::kFloat64, distinct.size() * row_size, 0);
  WithType(evaluation.gradient.type(), [&]<class T>(T) {
    for (size_t i = 0; i < given.size(); ++i) {
      const size_t place = std::ranges::lower_bound(distinct, given[i]) - distinct.begin();
      const auto sum = sums.mutable_values<double>().subspan(place * row_size, row_size);
      const auto term = evaluation.gradient.values<T>().subspan(i * row_size, row_size);
      for (size_t j = 0; j < row_size; ++j) sum[j] += term[j];
    }
  });
  Evaluation summed = evaluation;
  summed.gradient = sums.As(evaluation.gradient.type());
  summed.rows = std::move(distinct);
  return summed;
}

void GatherRows(const Rows& rows, size_t row_size, State& state) {
  for (Vector* table : TablesOf(state)) *table = Gather(*table, rows, row_size);
}

bool SharesTables(const State& state) {
  const auto* rule = std::get_if<RuleState>(&state.method);
  const auto is_shared = [](const auto& slot) { return slot.value.is_shared(); };
  return state.request().point.is_shared() ||
         (rule != nullptr && std::ranges::any_of(rule->slots, is_shared));
}

void UnshareTables(State& state) {
  for (Vector* table : TablesOf(state)) table->Unshare();
}

void ScatterRows(const Rows& rows, State& whole, State& part) noexcept {
  const Tables tables = TablesOf(whole);
  const Tables patches = TablesOf(part);
  for (size_t t = 0; t < tables.size(); ++t) {
    const std::string_view patch = patches[t]->bytes();
    for (size_t i = 0; i < rows.size(); ++i) {
      const size_t bytes = patch.size() / rows.size();
      std::memcpy(tables[t]->mutable_bytes() + rows[i] * bytes, &patch[i * bytes], bytes);
    }
    *patches[t] = std::move(*tables[t]);
  }
}

}  // namespace gradus::core
