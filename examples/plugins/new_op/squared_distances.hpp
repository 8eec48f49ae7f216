#pragma once

#include <tenon/tensor.hpp>

/// The squared Euclidean distance from each row of `a`, [m, d], to each row of `b`, [n, d], as [m, n].
tenon::Tensor squared_distances(const tenon::Tensor& a, const tenon::Tensor& b);
