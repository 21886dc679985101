#include "apps/status/axis.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>

#include "lib/base/text.h"

namespace xlaunch::status {
namespace {

constexpr long double kMargin = 0.05L;

int decade_of(long double size) { return static_cast<int>(std::floor(std::log10(size) + 1e-12L)); }

/// 1, 2 or 5 times a power of ten, which cuts the range into at most that many parts.
long double round_spacing(long double range, int parts) {
  const long double least = range / parts;
  const long double power = std::pow(10.0L, decade_of(least));
  for (const int factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

std::string with_decimals(long double value, int decimals) {
  return concat(std::fixed, std::setprecision(std::max(decimals, 0)), value);
}

}  // namespace

template <typename Label>
void Axis::add_ticks(long double spacing, const Label& label) {
  const long long last = std::llround(std::floor(high_ / spacing));
  for (long long index = std::llround(std::ceil(low_ / spacing)); index <= last; ++index) {
    const long double value = static_cast<long double>(index) * spacing;
    ticks_.push_back({static_cast<double>((value - low_) / (high_ - low_)), label(value)});
  }
}

Axis Axis::of_steps(long double low, long double high) {
  if (low > 0 && low < high / 20) low = 0;
  Axis axis = low < high ? Axis(low, high) : Axis(low - 1, high + 1);
  const int digits = decade_of(std::max(std::abs(axis.low_), std::abs(axis.high_))) + 1;
  const long double range = axis.high_ - axis.low_;
  // Labels that share many digits need more room.
  const bool are_long = digits - decade_of(range) > 4;
  const long double spacing = std::max(round_spacing(range, are_long ? 3 : 7), 1.0L);
  constexpr std::array kSuffixes = {"", "k", "M", "G", "T", "P"};
  const int thousands = digits > 4 && !are_long ? (digits - 1) / 3 : 0;
  const long double unit = std::pow(1000.0L, thousands);
  axis.add_ticks(spacing, [&](long double step) {
    if (step == 0) return std::string("0");
    return with_decimals(step / unit, -decade_of(spacing / unit)) + kSuffixes.at(thousands);
  });
  return axis;
}

Axis Axis::linear(long double low, long double high) {
  const long double size = std::max(std::abs(low), std::abs(high));
  long double margin = (high - low) * kMargin;
  if (high - low <= size * 1e-9L) margin = size == 0 ? 1 : size / 10;
  Axis axis(low - margin, high + margin);
  const long double spacing = round_spacing(axis.high_ - axis.low_, 7);
  const int decade = decade_of(size + margin);
  axis.add_ticks(spacing, [&](long double value) {
    if (decade >= -3 && decade < 6) return with_decimals(value, -decade_of(spacing));
    if (value == 0) return std::string("0");
    return concat(with_decimals(value / std::pow(10.0L, decade), decade - decade_of(spacing)), 'e',
                  decade);
  });
  return axis;
}

Axis Axis::logarithmic(long double low, long double high) {
  const long double margin = std::log10(high / low) * kMargin;
  Axis axis(std::log10(low) - margin, std::log10(high) + margin);
  axis.is_logarithmic_ = true;
  axis.add_ticks(std::max(round_spacing(axis.high_ - axis.low_, 7), 1.0L),
                 [](long double exponent) {
                   const auto decade = static_cast<int>(std::lround(exponent));
                   return std::abs(decade) > 3 ? concat("1e", decade)
                                               : with_decimals(std::pow(10.0L, decade), -decade);
                 });
  return axis;
}

double Axis::position(long double value) const {
  return static_cast<double>(((is_logarithmic_ ? std::log10(value) : value) - low_) /
                             (high_ - low_));
}

}  // namespace xlaunch::status
