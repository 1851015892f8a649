// All that a choice depends on, as numbers.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <string_view>

#include "runtime/arguments.h"

namespace gems::runtime {

class Key {
 public:
  template <class... Parts>
  explicit Key(const Parts&... parts) {
    add(parts...);
  }

  template <class... Parts>
  void add(const Parts&... parts) {
    (put(parts), ...);
  }

  bool operator==(const Key&) const = default;

  struct Hash {
    size_t operator()(const Key& key) const {
      const auto* bytes = reinterpret_cast<const char*>(key.words_.data());
      return std::hash<std::string_view>()({bytes, key.words_.size_in_bytes()});
    }
  };

 private:
  void put(Index word) { words_.push_back(word); }
  void put(c10::IntArrayRef list) {
    put(std::ssize(list));
    words_.append(list.begin(), list.end());
  }
  // No guard or price looks at an address beyond its place in a sector.
  void put(const Pointer& data) {
    add(data.address ? static_cast<Index>(data.address % kSectorBytes) : -1, data.span,
        static_cast<Index>(data.dtype));
  }
  void put(const Batch& batch) {
    add(batch.data, batch.batch_stride, batch.row_stride, batch.column_stride);
  }

  c10::SmallVector<Index, 48> words_;
};

}  // namespace gems::runtime
