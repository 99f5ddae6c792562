// Finds lines of text in a DB detector's scores and cuts them out, as npuport/tasks/ocr/regions.py does with OpenCV.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>

#include "image.h"

namespace npuport::ocr {

// x + iy
using Place = std::complex<double>;
using Corners = std::array<Place, 4>;

constexpr float text_pixel = 0.3f, text_region = 0.5f;
constexpr double thinnest = 3, growth = 1.6, same_row = 10, vertical = 1.5, pi = 3.14159265358979323846;
constexpr size_t most_regions = 1000;

inline double cross(Place one, Place other) { return (std::conj(one) * other).imag(); }
inline bool is_left_of(Place a, Place b) {
  return a.real() < b.real() || (a.real() == b.real() && a.imag() < b.imag());
}
inline Place round_place(Place at) { return {std::nearbyint(at.real()), std::nearbyint(at.imag())}; }
inline Place clamp_place(Place at, double right, double bottom) {
  return {std::clamp(at.real(), 0.0, right), std::clamp(at.imag(), 0.0, bottom)};
}
inline double shorter_side(const Corners& box) {
  return std::min(std::abs(box[1] - box[0]), std::abs(box[3] - box[0]));
}

inline Corners order_corners(Corners box) {
  std::sort(box.begin(), box.end(), is_left_of);
  if (box[0].imag() > box[1].imag()) std::swap(box[0], box[1]);
  if (box[2].imag() > box[3].imag()) std::swap(box[2], box[3]);
  return {box[0], box[2], box[3], box[1]};
}

// The rectangle of least area has a side on an edge of the convex hull.
inline Corners enclose(std::vector<Place> points) {
  std::sort(points.begin(), points.end(), is_left_of);
  std::vector<Place> hull;
  for (int half = 0; half < 2; ++half, std::reverse(points.begin(), points.end())) {
    const size_t start = hull.size();
    for (const Place point : points) {
      while (hull.size() >= start + 2 && cross(hull.back() - hull.end()[-2], point - hull.back()) <= 0) hull.pop_back();
      hull.push_back(point);
    }
  }
  Corners best = {points[0], points[0], points[0], points[0]};
  double least = INFINITY;
  for (size_t at = 1; at < hull.size(); ++at) {
    if (hull[at] == hull[at - 1]) continue;
    const Place along = (hull[at] - hull[at - 1]) / std::abs(hull[at] - hull[at - 1]);
    double left = INFINITY, top = INFINITY, right = -INFINITY, bottom = -INFINITY;
    for (const Place point : hull) {
      const Place turned = point * std::conj(along);
      left = std::min(left, turned.real()), right = std::max(right, turned.real());
      top = std::min(top, turned.imag()), bottom = std::max(bottom, turned.imag());
    }
    if (const double area = (right - left) * (bottom - top); area < least) {
      least = area, best = {Place(left, top), {right, top}, {right, bottom}, {left, bottom}};
      for (Place& corner : best) corner = round_place(corner * along * 1024.0) / 1024.0;
    }
  }
  return order_corners(best);
}

inline Corners truncate(Corners box) {
  for (Place& corner : box) corner = {std::trunc(corner.real()), std::trunc(corner.imag())};
  return box;
}

inline Corners grow(const Corners& box) {
  const double width = std::abs(box[1] - box[0]), height = std::abs(box[3] - box[0]);
  const double distance = growth * width * height / (2 * (width + height));
  // The arcs are within a quarter of a pixel of a circle, as PaddleOCR's are.
  const double arc_step = 2 * std::acos(1 - 0.25 / std::max(distance, 1.0));
  const Corners whole = truncate(box);
  const auto outward = [&](size_t edge) { return std::arg((whole[(edge + 1) % 4] - whole[edge % 4]) * Place(0, -1)); };
  std::vector<Place> points;
  for (size_t at = 0; at < 4; ++at) {
    const double before = outward(at + 3), turn = std::fmod(outward(at) - before + 4 * pi, 2 * pi);
    const long steps = std::max(std::lround(turn / arc_step), 1L);
    for (long step = 0; step <= steps; ++step) {
      const double angle = step < steps ? before + arc_step * double(step) : outward(at);
      points.push_back(round_place(whole[at] + std::polar(distance, angle)));
    }
  }
  return enclose(points);
}

class RegionFinder {
 public:
  RegionFinder(const std::vector<float>& scores, int width, int height)
      : scores_(scores), width_(width), height_(height) {}

  // In the pixels of a page of this size, and in reading order.
  std::vector<Corners> find(int page_width, int page_height) const {
    std::vector<uint8_t> marked(scores_.size());
    for (int y = 0; y < height_; ++y) {
      for (int x = 0; x < width_; ++x) {
        if (scores_[size_t(y) * width_ + x] <= text_pixel) continue;
        for (const int row : {y, std::min(y + 1, height_ - 1)}) {
          for (const int column : {x, std::min(x + 1, width_ - 1)}) marked[size_t(row) * width_ + column] = 1;
        }
      }
    }
    std::vector<Corners> regions;
    for (size_t at = 0; at < marked.size() && regions.size() < most_regions; ++at) {
      if (!marked[at]) continue;
      Corners box = enclose(take_piece(marked, at));
      if (shorter_side(box) < thinnest || find_mean(box) < text_region) continue;
      if (shorter_side(box = grow(box)) < thinnest + 2) continue;
      for (Place& corner : box) {
        corner = round_place({corner.real() / width_ * page_width, corner.imag() / height_ * page_height});
        corner = clamp_place(corner, page_width - 1, page_height - 1);
      }
      if (shorter_side(box = order_corners(box)) >= thinnest + 1) regions.push_back(box);
    }
    using Box = const Corners&;
    std::stable_sort(regions.begin(), regions.end(), [](Box a, Box b) { return a[0].imag() < b[0].imag(); });
    for (auto start = regions.begin(), end = start; start != regions.end(); start = end) {
      end = std::adjacent_find(start, regions.end(), [](Box a, Box b) { return (b[0] - a[0]).imag() >= same_row; });
      end += end != regions.end();
      std::stable_sort(start, end, [](Box a, Box b) { return a[0].real() < b[0].real(); });
    }
    return regions;
  }

 private:
  // Clears the pixels that are joined to this one, and returns the ends of their runs.
  std::vector<Place> take_piece(std::vector<uint8_t>& marked, size_t first) const {
    std::vector<Place> ends;
    for (std::vector<size_t> pending = {first}; !pending.empty();) {
      const int y = int(pending.back() / width_);
      int left = int(pending.back() % width_), right = left;
      pending.pop_back();
      uint8_t* const row = &marked[size_t(y) * width_];
      if (!row[left]) continue;
      while (left > 0 && row[left - 1]) --left;
      while (right + 1 < width_ && row[right + 1]) ++right;
      std::fill(row + left, row + right + 1, 0);
      ends.emplace_back(left, y), ends.emplace_back(right, y);
      for (const int near : {std::max(y - 1, 0), std::min(y + 1, height_ - 1)}) {
        for (int x = std::max(left - 1, 0); x <= std::min(right + 1, width_ - 1); ++x) {
          if (marked[size_t(near) * width_ + x]) pending.push_back(size_t(near) * width_ + x);
        }
      }
    }
    return ends;
  }

  double find_mean(const Corners& exact) const {
    const Corners box = truncate(exact);
    const Place low = clamp_place({std::min(box[0].real(), box[3].real()), std::min(box[0].imag(), box[1].imag())},
                                  width_ - 1, height_ - 1);
    const Place high = clamp_place({std::max(box[1].real(), box[2].real()), std::max(box[2].imag(), box[3].imag())},
                                   width_ - 1, height_ - 1);
    double total = 0, count = 0;
    for (int y = int(low.imag()); y <= int(high.imag()); ++y) {
      for (int x = int(low.real()); x <= int(high.real()); ++x) {
        bool inside = true;
        for (size_t at = 0; at < 4; ++at) {
          const Place edge = box[(at + 1) % 4] - box[at];
          inside &= cross(edge, Place(x, y) - box[at]) >= -std::max(std::abs(edge.real()), std::abs(edge.imag())) / 2;
        }
        if (inside) total += scores_[size_t(y) * width_ + x], ++count;
      }
    }
    return count ? total / count : 0;
  }

  const std::vector<float>& scores_;
  int width_, height_;
};

// The weights of OpenCV's INTER_CUBIC for the four pixels around a place.
inline std::array<float, 4> weigh_cubic(float share) {
  const auto near = [](float x) { return (1.25f * x - 2.25f) * x * x + 1; };
  const auto far = [](float x) { return ((-0.75f * x + 3.75f) * x - 6) * x + 3; };
  return {far(1 + share), near(share), near(1 - share), far(2 - share)};
}

// The region as an image in which its text runs along the width.
inline Image cut_out(const Image& page, const Corners& box) {
  const int width = int(std::max(std::abs(box[1] - box[0]), std::abs(box[2] - box[3])));
  const int height = int(std::max(std::abs(box[3] - box[0]), std::abs(box[2] - box[1])));
  // The projective map from the unit square to the box.
  const Place across = box[1] - box[2], down = box[3] - box[2], skew = box[0] - box[1] + box[2] - box[3];
  const double area = cross(across, down), g = area ? cross(skew, down) / area : 0,
               h = area ? cross(across, skew) / area : 0;
  const Place per_u = box[1] * (1 + g) - box[0], per_v = box[3] * (1 + h) - box[0];
  const bool turns = height >= vertical * width;
  Image line(turns ? height : width, turns ? width : height);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const double u = double(x) / width, v = double(y) / height, depth = std::max(g * u + h * v + 1, 1e-6);
      const Place from = clamp_place((box[0] + per_u * u + per_v * v) / depth, page.width, page.height);
      const int left = int(from.real()), top = int(from.imag());
      const auto columns = weigh_cubic(float(from.real() - left)), rows = weigh_cubic(float(from.imag() - top));
      float sums[3] = {};
      for (int tap = 0; tap < 16; ++tap) {
        const uint8_t* const pixel = page.at(std::clamp(left + tap % 4 - 1, 0, page.width - 1),
                                             std::clamp(top + tap / 4 - 1, 0, page.height - 1));
        for (int at = 0; at < 3; ++at) sums[at] += columns[tap % 4] * rows[tap / 4] * pixel[at];
      }
      uint8_t* const to = turns ? line.at(y, width - 1 - x) : line.at(x, y);
      for (int at = 0; at < 3; ++at) to[at] = uint8_t(std::clamp(std::lrint(sums[at]), 0L, 255L));
    }
  }
  return line;
}

}  // namespace npuport::ocr
