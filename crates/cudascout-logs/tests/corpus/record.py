"""Runs the commands of a case file, and saves the output of each as NAME.log.

Usage: record.py CASE_FILE OUTPUT_DIRECTORY JOB_COUNT [NAME_PATTERN]

Set TOOLKIT and FRAMEWORKS if the case file describes them. A NAME may include a directory.
The text before the first `## NAME OUTCOME CAUSE` line is a prelude for every command.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIMEOUT_SECONDS = 120
DIRECTORY_REPLACEMENTS = {"TOOLKIT": "/usr/local/cuda", "FRAMEWORKS": "/home/user/envs/frameworks"}


def anonymize_log(text: str, directory: str) -> str:
    """Replaces the working directory, the tool directories and the host name in `text`."""
    home = re.escape(str(Path.home()))
    tool_directories = [
        (re.escape(os.environ[name]), replacement)
        for name, replacement in DIRECTORY_REPLACEMENTS.items()
        if os.environ.get(name)
    ]
    for pattern, replacement in [
        (re.escape(directory), "/home/user/project"),
        *tool_directories,
        (home + r"/\.cache/cudascout-tests", "/home/user/envs"),
        (home + r"(?=/)", "/home/user"),
        (rf"\b{re.escape(socket.gethostname())}\b", "host"),
        (r"\b(?:10|172|192|169)(?:\.\d{1,3}){3}(?=<|:\d)", "192.0.2.1"),
        (r"https://pypi\.org/", "https://example.org/"),
        (r"GPU-[0-9a-f-]{36}", "GPU-00000000-0000-0000-0000-000000000000"),
    ]:
        text = re.sub(pattern, replacement, text)
    return text


def record_case(prelude: str, case: str, output_directory: Path) -> None:
    """Runs `case` in an empty directory, and prints its header with its exit code."""
    header, script = case.split("\n", 1)
    with tempfile.TemporaryDirectory(prefix="case") as directory:
        command = ["timeout", str(TIMEOUT_SECONDS), "bash", "-c", f"exec 2>&1\n{prelude}{script}"]
        result = subprocess.run(command, cwd=directory, capture_output=True, check=False)
    log = anonymize_log(result.stdout.decode(errors="replace"), directory)
    path = output_directory / f"{header.split()[0]}.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(log.encode())
    print(header, result.returncode, flush=True)


def record_cases(case_file: str, output_directory: str, job_count: str, pattern: str = "") -> None:
    """Records the cases of `case_file` whose header matches `pattern`."""
    prelude, *cases = re.split(r"^## ", Path(case_file).read_text(), flags=re.MULTILINE)
    with ThreadPoolExecutor(int(job_count)) as executor:
        selected = [case for case in cases if re.match(pattern, case)]
        list(
            executor.map(lambda case: record_case(prelude, case, Path(output_directory)), selected)
        )


if __name__ == "__main__":
    record_cases(*sys.argv[1:])
