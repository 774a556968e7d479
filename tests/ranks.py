"""Gloo ranks on loopback, which run whatever function the tests send them."""

import faulthandler
import multiprocessing
import os
import sys
import warnings

HANG_SECONDS = 120


def _serve(rank, size, store, connection):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    from tests.devices import prepare_cuda

    prepare_cuda()
    import torch.distributed as distributed

    warnings.simplefilter("error", RuntimeWarning)
    distributed.init_process_group("gloo", store.as_uri(), rank=rank, world_size=size)
    while True:
        function, arguments = connection.recv()
        faulthandler.dump_traceback_later(HANG_SECONDS - 5)  # Shows where a rank hangs.
        try:
            connection.send(function(distributed.group.WORLD, *arguments))
        except (Exception, KeyboardInterrupt) as error:
            connection.send(error)
        faulthandler.cancel_dump_traceback_later()


class Ranks:
    def __init__(self, store, size=2):
        context = multiprocessing.get_context("spawn")
        self._connections, theirs = zip(*(context.Pipe() for _ in range(size)), strict=True)
        self._processes = [
            context.Process(target=_serve, args=(rank, size, store, theirs[rank]), daemon=True)
            for rank in range(size)
        ]
        for process, connection in zip(self._processes, theirs, strict=True):
            process.start()
            connection.close()

    def run(self, function, *arguments):
        """Each rank's `function(group, *arguments[rank])`, or the error that it raised."""
        for connection, mine in zip(self._connections, arguments, strict=True):
            connection.send((function, mine))
        if not all(connection.poll(HANG_SECONDS) for connection in self._connections):
            self.close()  # Later tests then fail at once.
            raise TimeoutError("A rank hangs")
        return [connection.recv() for connection in self._connections]

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()
