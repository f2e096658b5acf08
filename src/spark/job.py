"""The Spark job of `precis sql --spark`. It carries lines between precis and its copies on the executors."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

from pyspark import AccumulatorParam, SparkContext, SparkFiles, TaskContext

TASK_BYTES = 128 << 20


def run_task(heading: bytes, share: list[bytes]) -> bytes:
    package = SparkFiles.get("precis")
    command = [f"{package}/bin/precis", "partial", "--threads", str(TaskContext.get().cpus())]
    environment = os.environ | {"LD_LIBRARY_PATH": f"{package}/lib/precis"}
    done = subprocess.run(command, input=heading + b"".join(share), env=environment, capture_output=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode(errors="replace") or f"precis: ended with status {done.returncode}")
    return done.stdout


class Relay(AccumulatorParam):
    """Passes a task's receipts on as soon as it ends, where collecting them would wait for the whole job."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def zero(self, _: bytes) -> bytes:
        return b""

    def addInPlace(self, held: bytes, lines: bytes) -> bytes:
        if TaskContext.get():
            return held + lines
        with open(self.descriptor, "wb", closefd=False) as precis:
            precis.write(lines)
        return b""


def run_job(spark: SparkContext, link: socket.socket, size: int, heading: bytes, orders: list[bytes]) -> None:
    try:
        tasks = min(len(orders), max(spark.defaultParallelism, size // TASK_BYTES))
        receipts = spark.accumulator(b"", Relay(link.fileno()))
        shares = spark.parallelize([orders[task::tasks] for task in range(tasks)], tasks)
        shares.foreach(lambda share: receipts.add(run_task(heading, share)))
        link.sendall(b"done\n")
    except Exception as failure:
        link.sendall(b"failed " + str(failure).replace("\n", "\r").encode(errors="replace") + b"\n")


def serve(folder: Path) -> None:
    link = socket.socket(socket.AF_UNIX)
    link.connect(str(folder / "socket"))
    # Spark gives a .tgz to tar, which keeps the program executable. To compress would take longer than to send.
    with tarfile.open(folder / "precis.tgz", "w:gz", compresslevel=0, dereference=True) as archive:
        archive.add(folder / "package", ".")
    with SparkContext() as spark, link.makefile("rb") as lines, contextlib.suppress(ConnectionError):
        spark.addArchive((folder / "precis.tgz").as_uri() + "#precis")
        link.sendall(b"ready\n")
        # This thread goes on reading, so that the job ends with precis.
        for line in lines:
            count, size = map(int, line.split())
            work = (spark, link, size, next(lines), [next(lines) for _ in range(count)])
            threading.Thread(target=run_job, args=work, daemon=True).start()


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]))
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
