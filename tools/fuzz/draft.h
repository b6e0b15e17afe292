// A sketch while it is being drawn: the dice, what is in scope, and how to make buffers, slices and scalars.
#pragma once

#include <random>

#include <tl/tensor.h>
#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {

// An index of the grid or of an enclosing loop, which lies in [0, count).
struct Counter {
  Term index;
  int64_t count;
  bool of_grid;
};

// A tile, or a box of a tensor.
struct Place {
  View view;
  bool writable = true;
};

class Draft {
 protected:
  Draft(uint64_t seed, const Target& target);

  // The standard's distributions differ between libraries; its engines do not.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool percent(int chance) { return between(0, 99) < chance; }
  template <class List>
  auto any_of(const List& list) {
    return *std::next(list.begin(), between(0, std::ssize(list) - 1));
  }
  template <class T>
  T any_of(std::initializer_list<T> list) {
    return any_of<std::initializer_list<T>>(list);
  }
  template <class T>
  void shuffle(std::vector<T>& list) {
    for (int64_t last = std::ssize(list) - 1; last > 0; --last) std::swap(list[last], list[between(0, last)]);
  }

  // Appends the statement to the open block if the sketch stays valid and within the budget of work.
  bool emit(Statement statement);

  [[nodiscard]] const Buffer& buffer_of(const Place& place) const {
    return sketch_.buffers[place.view.buffer];
  }
  [[nodiscard]] Shape shape_of(const Place& place) const { return sketch_.shape_of(place.view); }

  DType any_dtype();
  // With no preference.
  DType any_type();
  DType any_float();
  Spread any_spread(DType dtype);
  // A constant or a scalar argument of a float type.
  Term uniform_real(DType dtype, std::optional<Spread> spread = std::nullopt);
  // From a few extents, so that tiles often fit each other.
  Shape any_shape();
  Term new_name(Name::Kind kind, int64_t value = 0, DType dtype = tl::i64);
  Term new_variable(DType dtype);
  Place new_tile(Space space, DType dtype, const Shape& shape);
  // A box of a new tensor. A writable one belongs to one grid point alone.
  Place new_box(DType dtype, const Shape& shape, bool writable);

  // Nothing if the place has no slice of that shape.
  std::optional<Place> slice_of(const Place& place, const Shape& shape);
  [[nodiscard]] Term element_of(const Place& place, const std::vector<Term>& indices) const;
  // A scalar that is the same for the whole block.
  Term uniform_value();
  // The same, in [0, limit).
  Term uniform_index(int64_t limit);

  Sketch sketch_;
  bool friendly_;              // whether sizes and types suit the tensor cores and TMA
  bool idiomatic_;             // whether the program is built around an idiom
  bool shares_loads_ = false;  // whether few loads follow the first axis of the grid
  int wildness_ = 0;           // the percentage of tensors and constants whose floats are not ordinary
  int64_t budget_ = 0;
  Shape extents_;
  Block* block_ = &sketch_.body;
  std::vector<Counter> counters_;
  std::vector<Place> ready_;  // in scope, with every element written
  std::vector<Term> variables_;

 private:
  int64_t new_buffer(Buffer buffer);
  void choose_digits(Buffer& tile);
  void choose_storage(Buffer& tensor, bool writable);
  Term slice_offset(int64_t extent, int64_t size);

  std::mt19937_64 engine_;
};

}  // namespace tlc::fuzz
