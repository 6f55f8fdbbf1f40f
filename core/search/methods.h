// The methods that choose their own step length.
#pragma once

#include "gradus/core/method.h"

namespace gradus::core {

MethodInfo SteepestDescentMethod();
MethodInfo FletcherReevesMethod();
MethodInfo PolakRibiereMethod();
MethodInfo LinearCgMethod();
MethodInfo LbfgsMethod();

// The β of d ← −g + βd, from this gradient and the one before.
double FletcherReevesBeta(const Vector& gradient, const Vector& previous);
double PolakRibiereBeta(const Vector& gradient, const Vector& previous);

}  // namespace gradus::core
