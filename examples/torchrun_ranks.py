"""Clusters rows that are spread over the ranks of a torch.distributed group.

torchrun --standalone --nproc-per-node 2 examples/torchrun_ranks.py
"""

import argparse
import os

import torch
import torch.distributed as dist

import gpuseed

parser = argparse.ArgumentParser()
parser.add_argument("--init-method", default="env://", help="such as file:///tmp/store")
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

# Only centers, totals and sampled rows cross between ranks, so gloo serves GPUs too.
dist.init_process_group("gloo", parser.parse_args().init_method, rank=rank, world_size=ranks)
gpus = torch.cuda.device_count()
device = f"cuda:{int(os.environ['LOCAL_RANK']) % gpus}" if gpus else "cpu"

# Each rank has four clusters of its own.
torch.manual_seed(rank)
means = 100 * torch.randn(4, 32)
rows = (means.repeat(1000, 1) + torch.randn(4000, 32)).to(device, torch.float16)

# Every rank makes the same call. All get the same centers, and their own rows' labels.
result = gpuseed.kmeans(rows, 4 * ranks, group=dist.group.WORLD, random_state=0)
print(f"inertia on rank {rank}:", result.inertia)
print(f"labels on rank {rank}:", *result.labels.unique().tolist())
dist.destroy_process_group()
