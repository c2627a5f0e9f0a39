"""The process that holds a party's connection to Ray, and passes its pickled calls on unopened.

It answers each (number, call) on its input with (number, outcome, CPU time), in any order, and ends when its
input does. An error sent alone says what its own end is to mean, since Ray may end it without a word.
"""

import contextlib
import os
import pickle  # noqa: TID251 (Only between a party and its own cluster.)
import socket
import sys
import threading
import time
from concurrent.futures import Future
from functools import partial

from runtime.errors import BlindjoinError

_Outcome = tuple[bytes | None, float]
_RETRIES = 5
_CONNECT_S = 10
_OUTDATED = BlindjoinError("a node of its Ray cluster lacks this blindjoin", "install it on every node.")


def _timed(call: bytes) -> _Outcome:
    """Runs on a node, which may lack blindjoin.

    Errors come back as values: Ray would print their text, which may quote data, in its logs.
    """
    start = time.process_time()
    try:
        function, arguments = pickle.loads(call)
    except (ImportError, AttributeError):
        return None, 0.0
    try:
        outcome = function(*arguments)
    except Exception as error:
        outcome = error
    return pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL), time.process_time() - start


def _failed(cause: str) -> BlindjoinError:
    return BlindjoinError(
        f"its Ray cluster failed ({cause})", "Ray's logs say why. Once it is back, try again."
    )


def _connect(address: str) -> None:
    host, _, port = address.rpartition(":")
    unreachable = BlindjoinError("its Ray cluster cannot be reached", "check workers.ray, and the head node.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()  # Ray tries for minutes.
    except OSError:
        raise unreachable from None
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except ray.exceptions.AuthenticationError:
        raise BlindjoinError(
            "its Ray token is missing or wrong",
            "point RAY_AUTH_TOKEN_PATH to a copy of the head node's token, and set RAY_AUTH_MODE as there.",
        ) from None
    except ConnectionError as error:
        if "No node info" not in str(error.__cause__):
            raise unreachable from None
        raise BlindjoinError(
            "its host is not a node of its Ray cluster",
            f"run there: ray start --address {address} --num-cpus 0",
        ) from None


def _serve(address: str) -> None:
    replies, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # Whatever Ray prints stays out of the replies.

    def send(message: object) -> None:
        with lock:
            pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()

    def answer(number: int, future: Future[_Outcome]) -> None:
        if error := future.exception():
            send(_failed(type(error).__name__))
            os._exit(0)  # This connection may be of no more use.
        outcome, cpu_s = future.result()
        send((number, outcome or pickle.dumps(_OUTDATED), cpu_s))

    try:
        _connect(address)
    except BlindjoinError as error:
        send(error)
        return
    send(_failed("the connection is lost"))
    import ray

    remote = ray.remote(max_retries=_RETRIES)(
        _timed
    )  # The calls are pure, so a lost one is simply run again.
    with contextlib.suppress(EOFError):
        while True:
            number, call = pickle.load(sys.stdin.buffer)
            if call is None:
                send((number, pickle.dumps(ray.cluster_resources().get("CPU", 0)), 0.0))
            else:
                remote.remote(call).future().add_done_callback(partial(answer, number))


if __name__ == "__main__":
    try:
        _serve(sys.argv[1])
    finally:
        os._exit(0)
