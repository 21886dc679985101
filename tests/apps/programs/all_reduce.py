"""An ordinary torch.distributed script, which knows nothing of xlaunch."""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record


@record
def main() -> None:
    dist.init_process_group("gloo")
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: {total.item()}")
    is_first_attempt = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    if "--fail-once" in sys.argv and is_first_attempt and dist.get_rank() == 1:
        raise ValueError("the batch is empty")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
