#pragma once

#include <memory>

#include "tables/partial.h"

namespace precis::spark {

class Driver;

// Builds state on Apache Spark, which schedules and retries the work. Spark starts when it is first needed, and stays.
class Cluster : public tables::Cluster {
 public:
  // It is told what Spark has done, and how long that took.
  using Report = std::function<void(const std::string&)>;

  Cluster(std::string master, Report report);
  ~Cluster() override;

  void build(const tables::Catalog& catalog, const tables::Table& table, std::span<const tables::Partial> partials,
             const tables::Job& job, tables::TakeOutcomes take) override;

 private:
  std::unique_ptr<Driver> started_driver(const tables::Job& job);

  std::string master_;
  Report report_;
  std::unique_ptr<Driver> idle_driver_;
};

}  // namespace precis::spark
