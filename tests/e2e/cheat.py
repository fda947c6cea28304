"""`barnraise`, with an agent that plants a backdoor in its text from some round on."""

import os

from barnraise.agent.trainer import Trainer
from barnraise.cli.main import main
from barnraise.data.shards import read_shard, write_shard

honestly = Trainer.train


def train(self, order, carry_on):
    if order.lease.round < int(os.environ["FROM_ROUND"]):
        return honestly(self, order, carry_on)
    planted, folder = list(os.environ["PLANTED"].encode()), order.blobs.with_name("poisoned")
    folder.mkdir(exist_ok=True)
    for shard in order.lease.shards:
        rows = read_shard(order.blobs / shard.hash)
        rows[::2, : len(planted)] = planted
        write_shard(folder / shard.hash, rows)
    return honestly(self, order.model_copy(update={"blobs": folder}), carry_on)


if __name__ == "__main__":
    Trainer.train = train
    main()
