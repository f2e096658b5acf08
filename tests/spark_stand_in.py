"""Takes the place of spark-submit, to inject the fault in $FAULT. It runs the real tasks, one segment to each."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

fault, folder = os.environ["FAULT"], Path(sys.argv[-1])
if fault == "no start":
    sys.exit('Exception in thread "main" org.apache.spark.SparkException: that is no master')
link = socket.socket(socket.AF_UNIX)
link.connect(str(folder / "socket"))
link.sendall(b"ready\n")
lines = link.makefile("rb")
for request in lines:
    heading, orders = next(lines), [next(lines) for _ in range(int(request.split()[0]))]
    for place, order in enumerate(orders):
        if place == 3 and fault == "crash":
            sys.exit("ERROR Driver: it is out of memory")
        if place == 3 and fault == "lost":
            continue
        if place == 3 and fault == "not shared":
            order = order.replace(b'"file":"/', b'"file":"/elsewhere/')
        for _ in range(2 if fault == "twice" else 1):
            task = [folder / "package/bin/precis", "partial"]
            receipt = subprocess.run(task, input=heading + order, stdout=subprocess.PIPE, check=True).stdout
            if place == 3 and fault == "cut":
                os.truncate(Path(json.loads(heading)["state_folder"], json.loads(receipt)["state"]["name"]), 100)
            link.sendall(receipt)
    link.sendall(b"done\n")
