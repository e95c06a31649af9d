"""The code in a section of docs/fine-tuning.md, as it is written there."""

import os
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "mpi"))
from harness import BIN, ROOT, ProgramTest


def code_in(heading: str, language: str) -> str:
    section = (ROOT / "docs" / "fine-tuning.md").read_text().partition(f"\n## {heading}")[2].partition("\n## ")[0]
    return "\n".join(re.findall(f"```{language}\n(.*?)```", section, re.DOTALL))


def run_commands(test: ProgramTest, heading: str) -> str:
    """All but the download, since `hf` may not be installed. Returns what they print."""
    script = re.sub("^hf download .*", "", code_in(heading, "sh"), flags=re.MULTILINE)
    path = os.pathsep.join([str(BIN), os.environ["PATH"]])
    return test.run_command("bash", "-ec", script, env=os.environ | {"PATH": path}, timeout=500).stdout
