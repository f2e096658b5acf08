# Spark, for the tests and the benchmark of `precis sql --spark`. `make spark` installs it into .tools/spark.
name: precis-spark
channels:
  - conda-forge
dependencies:
  - pyspark=4.1.2
  - openjdk=17
  - python=3.12
