#pragma once

#include <duckdb/common/types/vector.hpp>

#include <string_view>

namespace precis::tables {

// Reads a vector of any layout.
template <class Item>
class Items {
 public:
  Items(duckdb::Vector& items, duckdb::idx_t count) { items.ToUnifiedFormat(count, format_); }

  bool present(duckdb::idx_t row) const { return format_.validity.RowIsValid(format_.sel->get_index(row)); }
  const Item& operator[](duckdb::idx_t row) const {
    return duckdb::UnifiedVectorFormat::GetData<Item>(format_)[format_.sel->get_index(row)];
  }

 private:
  duckdb::UnifiedVectorFormat format_;
};

inline void put_blob(duckdb::Vector& result, duckdb::idx_t row, std::string_view bytes) {
  duckdb::FlatVector::GetData<duckdb::string_t>(result)[row] =
      duckdb::StringVector::AddStringOrBlob(result, bytes.data(), bytes.size());
}

}  // namespace precis::tables
