"""The process that serves fakeredis and keeps SecantusDB, a process of its own, running.

Given a data directory, it prints the two ports once both answer. It ends when its input closes,
which happens however its parent dies.
"""

import fcntl
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path
from select import select

from fakeredis import TcpFakeServer

LOOPBACK = "127.0.0.1"


def main(directory: Path) -> None:
    with (directory / "servers.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a killed parent's servers may still be closing

        redis = TcpFakeServer((LOOPBACK, 0))
        redis.socket.listen(128)  # its own backlog of 5 drops a burst of connections
        threading.Thread(target=redis.serve_forever, daemon=True).start()
        port = _free_port()
        mongo = _start_secantus(directory, port, lock.fileno())
        try:
            while not _is_listening(port):
                if _should_exit(mongo, wait=0.05):
                    return
            print(port, redis.server_address[1], flush=True)
            while not _should_exit(mongo, wait=0.5):
                pass
        finally:
            _stop(mongo)


def _start_secantus(directory: Path, port: int, lock: int) -> subprocess.Popen[bytes]:
    # Without this file, SecantusDB would look for one in the home directory and in /etc.
    config = directory / "secantusd.toml"
    config.touch()
    command = [
        *(sys.executable, "-P", "-m", "secantus", "--standalone", "--config", str(config)),
        *("--host", LOOPBACK, "--port", str(port), "--storage-path", str(directory / "mongo")),
        *("--sync-on-commit", "--cache-size", "256M", "--log-level", "WARNING"),
    ]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, pass_fds=[lock])


def _should_exit(mongo: subprocess.Popen[bytes], wait: float) -> bool:
    input_closed, _, _ = select([sys.stdin], [], [], wait)
    return bool(input_closed) or mongo.poll() is not None


def _stop(mongo: subprocess.Popen[bytes]) -> None:
    mongo.terminate()
    try:
        mongo.wait(10)
    except subprocess.TimeoutExpired:
        mongo.kill()  # its journal has every acknowledged write


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # fakeredis keeps a thread for each client that is still connected
