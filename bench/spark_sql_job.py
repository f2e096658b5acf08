"""The peer of the Spark benchmark: answers each query from a socket over the Parquet files in a folder."""

import json
import socket
import sys

from pyspark.sql import SparkSession

folder, address = sys.argv[1:]
session = SparkSession.builder.getOrCreate()
session.read.parquet(folder).createOrReplaceTempView("http")
with socket.socket(socket.AF_UNIX) as link:
    link.connect(address)
    for query in link.makefile():
        link.sendall(json.dumps(session.sql(query).collect(), default=str).encode() + b"\n")
