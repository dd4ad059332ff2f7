"""A trainer publishes its weights under a version, and workers pull them while it trains on.

Each version is a read-only segment that never changes. A worker fills a spare model, and changes
over to it only once the whole transfer has succeeded. So no worker ever holds a mix of two
versions, even when the trainer is killed, as it is here. It needs torch.
"""

import argparse
import hashlib
import itertools
import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

import farpoint as fp

KEPT_VERSIONS = 3


def make_model(width: int) -> Any:
    torch.set_num_threads(1)
    layers = [torch.nn.Linear(width, width) for _ in range(4)]
    return torch.nn.Sequential(*layers).to(torch.bfloat16)


def digest(model: Any) -> bytes:
    """Only this example's own check needs it."""
    hashed = hashlib.sha1()
    for tensor in model.state_dict().values():
        hashed.update(tensor.view(torch.uint8).numpy())
    return hashed.digest()


def train(name: str, width: int) -> None:
    model = make_model(width)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    with fp.Node(name) as node:
        newest = node.allocate("newest", 8, read_only=True)
        published: deque[fp.Segment] = deque(maxlen=KEPT_VERSIONS)  # Dropping one withdraws it.
        for version in itertools.count(1):
            inputs = torch.randn(2, width, dtype=torch.bfloat16)
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), inputs).backward()
            optimiser.step()
            snapshot = [tensor.clone() for tensor in model.state_dict().values()]
            published.append(node.expose(f"weights-{version}", snapshot, read_only=True,
                                         metadata=digest(model)))
            newest.bytes().cast("Q")[0] = version


class Worker:
    def __init__(self, node: fp.Node, trainer: str, width: int) -> None:
        self.node = node
        self.model, self.spare = make_model(width), make_model(width)
        self.version = 0
        self.published_digest = digest(self.model)
        self.ep = node.connect(trainer).wait()
        self.newest = self.ep.open("newest").wait().at(0)

    def pull(self, meanwhile: Callable[[], object]) -> bool:
        """Takes the newest version, if there is a new one. `model` is whole however this ends."""
        word = memoryview(bytearray(8)).cast("Q")
        self.ep.get(word, self.newest).wait()
        if word[0] == self.version:
            return False
        tensors = list(self.spare.state_dict().values())
        try:
            weights = self.ep.open(f"weights-{word[0]}", timeout=1).wait()
            if weights.layouts != self.node.register_memory(tensors).layouts:
                raise ValueError("the trainer has another model")
            batch = fp.Batch()
            for tensor, offset in zip(tensors, itertools.accumulate([0, *weights.region_sizes])):
                batch.add(tensor, weights.at(offset))
            request = self.ep.get(batch)
            meanwhile()  # A real worker goes on generating with `self.model` here.
            request.wait()
        except (fp.NotFound, fp.Withdrawn, fp.TimedOut):
            return False  # The trainer has moved on.
        self.model, self.spare = self.spare, self.model
        self.version, self.published_digest = word[0], weights.metadata
        return True


def work(trainer: str, width: int, versions: int, ready: Any) -> None:
    with fp.Node() as node:
        worker = Worker(node, trainer, width)
        pulled, trainer_lives = 0, True
        while trainer_lives:
            try:
                pulled += worker.pull(lambda: pulled == versions and ready.send(os.getpid()))
            except fp.PeerLost:
                trainer_lives = False
            if digest(worker.model) != worker.published_digest:
                sys.exit(f"a worker holds weights that are not those of version {worker.version}")
    sys.stdout.write(f"a worker pulled {pulled} versions, and holds {worker.version} whole\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=1024, help="of each of four linear layers")
    parser.add_argument("--versions", type=int, default=10, help="that each worker pulls at least")
    options = parser.parse_args()
    # Nothing has started a thread yet, so a fork is safe, and it saves importing torch again.
    context = multiprocessing.get_context("fork")
    name = f"trainer-{os.getpid()}"
    reports, ready = context.Pipe(duplex=False)
    trainer = context.Process(target=train, args=(name, options.width), daemon=True)
    workers = [context.Process(target=work, args=(name, options.width, options.versions, ready),
                               daemon=True) for _ in range(3)]
    for process in (trainer, *workers):
        process.start()

    # The trainer is killed as the slowest worker begins its next pull.
    pulling: set[int] = set()
    while len(pulling) < len(workers) and all(each.is_alive() for each in (trainer, *workers)):
        if reports.poll(0.1):
            pulling.add(reports.recv())
    trainer.kill()
    for worker in workers:
        worker.join()
    return 0 if len(pulling) == len(workers) and not any(each.exitcode for each in workers) else 1


if __name__ == "__main__":
    sys.exit(main())
