"""Times whole processes side by side."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

HERE = Path(__file__).parent
BIN = Path(sys.executable).parent
Command = Sequence[str | Path]


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of resident memory."""
    output: str


@dataclass
class Bench:
    folder: Path
    """Inputs are made here once and kept. Commands run here, and write to `out/`, which is emptied for each."""
    rows: int
    seed: int
    repeats: int
    only: str = ""
    """A pattern for the cases that a job with many is to run."""

    @cached_property
    def peer_python(self) -> Path:
        """The peers live in an environment of their own, so that they choose their own versions."""
        environment = self.folder.parent / "peers"
        python = environment / "bin" / "python"
        if not python.exists():
            subprocess.run([BIN / "uv", "venv", "--quiet", "--python", sys.executable, environment], check=True)
        install = [BIN / "uv", "pip", "install", "--quiet", "--system-certs", "--compile-bytecode", "--python", python]
        subprocess.run([*install, "-r", HERE / "peers" / "requirements.txt"], check=True)
        return python

    @property
    def environment(self) -> dict[str, str]:
        homes = {"WIA_HOME": str(self.folder / "out" / "home"), "AIRFLOW_HOME": str(self.folder.parent / "airflow")}
        return os.environ | homes | {"PYTHONPATH": str(HERE.parent)}

    def packages(self, *names: str) -> Path:
        """A folder with these peers, for a process that also needs our own environment."""
        options = ["--quiet", "--system-certs", "--no-deps", "--compile-bytecode", "--python", sys.executable]
        install = [BIN / "uv", "pip", "install", *options, *names, "--target"]
        return self.input(names[0].replace("-", "_"), lambda target: subprocess.run([*install, target], check=True))

    def input(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.folder / name).exists():
            draft = self.folder / "draft" / name
            shutil.rmtree(draft.parent, ignore_errors=True)
            draft.parent.mkdir()
            make(draft)
            draft.rename(path)
        return path

    def config(self, name: str, **sections: Any) -> Path:
        path = self.folder / f"{name}.json"
        path.write_text(json.dumps({**sections, "pipeline": {"id": name, **sections.get("pipeline", {})}}))
        return path

    def wia(self, *arguments: str | Path) -> Command:
        return [BIN / "wia", *arguments]

    def peer(self, script: str, *arguments: str) -> Command:
        return [self.peer_python, HERE / "peers" / f"{script}.py", *arguments]

    def once(self, command: Command, before: Callable[[], object] | None = None, clean: bool = True) -> Timing:
        if clean:
            shutil.rmtree(self.folder / "out", ignore_errors=True)
        (self.folder / "out").mkdir(exist_ok=True)
        if before:
            before()
        with (self.folder / "log").open("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
            log.seek(0)
            output = log.read()
        if process.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{output[-3000:]}")
        return Timing(seconds, usage.ru_maxrss / 1024, output)

    def measure(self, commands: Mapping[str, Command], before: Callable[[], object] | None = None) -> dict[str, Timing]:
        """The median of each command. They take turns, so that a busy moment hits all alike."""
        rounds = [{name: self.once(each, before) for name, each in commands.items()} for _ in range(self.repeats)]
        return {
            name: Timing(
                median(each[name].seconds for each in rounds),
                max(each[name].megabytes for each in rounds),
                rounds[-1][name].output,
            )
            for name in commands
        }

    def compare(self, job: str, ours: Command, peers: Mapping[str, Command], target: str, before: Any = None) -> None:
        timings = self.measure({"wia": ours, **peers}, before)
        self.report(job, timings.pop("wia"), {name: timing.seconds for name, timing in timings.items()}, target)

    def report(self, job: str, ours: Timing, peers: Mapping[str, float], target: str) -> None:
        others = "; ".join(f"{name} {seconds:.2f} s ({seconds / ours.seconds:.2f}x)" for name, seconds in peers.items())
        print(f"| {job} | {ours.seconds:.2f} s | {ours.megabytes:,.0f} MB | {others} | {target} |", flush=True)
