"""Which devices and machines a command runs on. Imports nothing heavy, so that help is quick."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Annotated

from stmjax.cli.options import option

HARDWARE = "Large corpora"


@dataclass(kw_only=True)
class Hardware:
    """Where to compute."""

    device: Annotated[
        str | None, option("cpu, gpu, gpu:1 or all. By default a GPU, if any.", "NAME", HARDWARE)
    ] = None
    slurm: Annotated[
        bool, option("Share the work among the tasks that srun starts.", None, HARDWARE, "--slurm")
    ] = False
    coordinator: Annotated[
        str | None,
        option("Share the work among processes; this is the first's.", "HOST:PORT", HARDWARE),
    ] = None
    processes: Annotated[int | None, option("How many processes there are.", "N", HARDWARE)] = None
    rank: Annotated[int | None, option("Which of them this is, from 0.", "N", HARDWARE)] = None


def _join_processes(hardware: Hardware) -> bool:
    """Connect to the other processes, and say whether any were asked for."""
    import jax

    by_hand = hardware.coordinator, hardware.processes, hardware.rank
    if not hardware.slurm and by_hand == (None, None, None):
        return False
    if hardware.device not in (None, "all"):
        raise ValueError("Several processes share all their devices, so leave --device out.")
    if hardware.slurm:
        if by_hand != (None, None, None):
            raise ValueError("With --slurm, leave out --coordinator, --processes and --rank.")
        if "SLURM_STEP_NODELIST" not in os.environ:
            raise ValueError("--slurm needs to be started by srun: srun stmjax ...")
        jax.distributed.initialize(cluster_detection_method="slurm")
        return True
    if hardware.coordinator is None or hardware.processes is None or hardware.rank is None:
        raise ValueError("--coordinator, --processes and --rank go together. Give all three.")
    host, _, port = hardware.coordinator.rpartition(":")
    if not host or not port.isdecimal():
        raise ValueError(f"--coordinator is HOST:PORT, not {hardware.coordinator!r}.")
    if not 0 <= hardware.rank < hardware.processes:
        raise ValueError("--rank runs from 0 to one less than --processes.")
    jax.distributed.initialize(*by_hand, cluster_detection_method="deactivate")
    return True


@contextmanager
def running_on(hardware: Hardware) -> Iterator[None]:
    """Run a command's work. Of several processes, only the first prints results."""
    from stmjax.runtime.checkpoint import removing_checkpoints
    from stmjax.runtime.devices import is_leader, use_devices

    with ExitStack() as stack:
        stack.enter_context(use_devices("all" if _join_processes(hardware) else hardware.device))
        stack.enter_context(removing_checkpoints())  # only once the results are written
        if not is_leader():
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        yield
