#!/usr/bin/env python3
"""Do weft's main job from end to end: tokenize text, train a GPT-2 on packed rows, stop it by a signal, resume, sample,
export, and check the export's loss in Transformers.

    main_job.py CORPUS_DIR [--device cpu] [--size small] [--no-transformers] [--keep DIR]

CORPUS_DIR has documents.jsonl, with a "text" on each line, and a BPE tokenizer whose vocabulary has <|endoftext|>.
"""
import argparse
import json
import math
import shutil
import signal
import statistics
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from running import BIN, PATIENCE_SECONDS, Failure, flags, require, run, steps_of, training

END = "<|endoftext|>"
EXIT_STOPPED = 75
STEPS_COMPARED = 3  # after a resume, with a run that was not stopped
# Relative, on a loss. A GPU computes in bf16, and its sums may take another order in each run.
RESUME_TOLERANCE = {"cpu": 0.0, "cuda": 5e-3}
EXPORT_TOLERANCE = {"cpu": 1e-4, "cuda": 2e-3}


@dataclass(frozen=True)
class Size:
    width: int
    layers: int
    heads: int
    seq_len: int
    batch: int
    steps: int
    lr: float
    held_out: int  # documents
    least_learned: float  # of the way from a uniform guess's held-out loss to that of the tokens' frequencies


SIZES = {
    "124m": Size(768, 12, 12, 1024, 8, 200, 6e-4, 256, 1.0),
    "small": Size(64, 2, 2, 256, 2, 300, 6e-3, 128, 1.0),
    "tiny": Size(16, 1, 2, 64, 2, 24, 2e-2, 24, 0.7),
}


def write_lines(path: Path, rows: list[dict]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def frequency_loss(train: list[list[int]], held_out: list[list[int]], vocabulary: int) -> float:
    """The held-out loss of a model that knows only how often each token is a target."""
    counts = Counter(token for row in train for token in row[1:])
    total = counts.total() + vocabulary
    return statistics.fmean(-math.log((counts[token] + 1) / total) for row in held_out for token in row[1:])


class MainJob:
    def __init__(self, corpus: Path, size: Size, device: str, scratch: Path) -> None:
        self.corpus, self.size, self.device, self.scratch = corpus, size, device, scratch
        self.folder = scratch / "run"
        self.vocabulary = len(json.loads((corpus / "tokenizer.json").read_text())["model"]["vocab"])
        self.train_rows: list[list[int]] = []
        self.held_out_rows: list[list[int]] = []
        self.stopped_at = 0

    def command(self, steps: int) -> list[object]:
        size, warmup = self.size, self.size.steps // 10
        return [BIN / "weft-train", *flags({
            "model.path": self.scratch / "model", "data.train": self.scratch / "train.jsonl",
            "data.eval": self.scratch / "held-out.jsonl", "data.seq_len": size.seq_len, "data.pack": "true",
            "train.device": self.device, "train.batch": size.batch, "train.steps": steps, "eval.every": 0,
            "eval.rows": 0, "optimizer.lr": size.lr, "optimizer.schedule": "cosine", "optimizer.warmup": warmup,
            "optimizer.decay_steps": size.steps - warmup, "optimizer.min_lr": size.lr / 10})]

    def encode(self, text: str) -> list[int]:
        return json.loads(run(BIN / "weft-data", "encode", "--tokenizer", self.corpus, given=text).stdout)

    def write_model(self, end: int) -> None:
        model, size = self.scratch / "model", self.size
        model.mkdir()
        for file in self.corpus.glob("tokenizer*.json"):
            shutil.copy(file, model)
        (model / "config.json").write_text(json.dumps({
            "model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "vocab_size": self.vocabulary,
            "n_positions": size.seq_len, "n_embd": size.width, "n_layer": size.layers, "n_head": size.heads,
            "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "bos_token_id": end, "eos_token_id": end}))

    def tokenize(self) -> str:
        """Each document becomes a row of ids, since weft packs rows and only cuts a run of tokens."""
        texts = [json.loads(line)["text"] + END for line in (self.corpus / "documents.jsonl").read_text().splitlines()]
        ids = self.encode("".join(texts))
        ends = [place + 1 for place, token in enumerate(ids) if token == ids[-1]]
        require(len(ends) == len(texts), f"{len(texts)} documents gave {len(ends)} end tokens")
        rows = [ids[begin:end][:self.size.seq_len] for begin, end in zip([0, *ends], ends)]
        stride = max(2, len(rows) // self.size.held_out)
        held_out = range(0, len(rows), stride)[:self.size.held_out]
        self.held_out_rows = [rows[index] for index in held_out]
        self.train_rows = [row for index, row in enumerate(rows) if index not in held_out]
        write_lines(self.scratch / "train.jsonl", [{"input_ids": row} for row in self.train_rows])
        write_lines(self.scratch / "held-out.jsonl", [{"input_ids": row} for row in self.held_out_rows])
        write_lines(self.scratch / "held-out-text.jsonl", [{"text": texts[index]} for index in held_out])
        self.write_model(ids[-1])
        return f"{len(texts):,} documents into {len(ids):,} tokens, and held out {len(held_out)} of them"

    def train_until_a_signal(self) -> str:
        with training(self.command(self.size.steps), self.folder) as job:
            job.await_step(max(2, self.size.steps // 10))
            job.process.send_signal(signal.SIGUSR1)
            status = job.process.wait(PATIENCE_SECONDS)
        require(status == EXIT_STOPPED, f"the job answered a signal with status {status}:\n{job.said()[-1500:]}")
        ended, self.stopped_at = json.loads((self.folder / "status.json").read_text()), len(steps_of(self.folder))
        require((ended["reason"], ended["step"]) == ("signal", self.stopped_at), f"status.json holds {ended}")
        summary = [line for line in job.said().splitlines() if line.startswith(("model", "device", "note"))]
        return "\n    ".join([f"until a signal, and saved step {self.stopped_at}", *summary])

    def resume(self) -> str:
        result = json.loads(run(*self.command(self.size.steps), "--output.dir", self.folder, "--json").stdout)
        require(result["resumed_from"] == self.stopped_at, f"it resumed after step {result['resumed_from']}")
        steps = steps_of(self.folder)
        require([step["step"] for step in steps] == list(range(1, self.size.steps + 1)), "a step is lost or repeated")
        require(not any("skipped" in step for step in steps), "a step was not finite")
        compared = min(self.size.steps, self.stopped_at + STEPS_COMPARED)
        with training(self.command(self.size.steps), self.scratch / "undisturbed") as twin:
            twin.await_step(compared)
        worst = max(abs(have["loss"] / want["loss"] - 1) for have, want in zip(steps[:compared], steps_of(twin.folder)))
        require(worst <= RESUME_TOLERANCE[self.device], f"its losses are up to {worst:.1e} off an undisturbed run's")
        rate = statistics.median(step["tokens_per_second"] for step in steps)
        return (f"to step {len(steps)} at {rate:,.0f} tokens/s; up to step {compared}, its losses are within "
                f"{worst:.1e} of an undisturbed run's")

    def check_packing(self) -> str:
        steps = steps_of(self.folder)
        # A document's first token is no target, so the difference counts documents.
        documents = statistics.fmean(step["step_tokens"] - step["targets"] for step in steps) / self.size.batch
        filled = statistics.fmean(step["step_tokens"] for step in steps) / self.size.batch / self.size.seq_len
        require(documents > 1, "no row held more than one document")
        return f"{documents:.1f} documents into a row, which filled {filled:.0%} of it"

    def held_out_loss(self) -> float:
        return steps_of(self.folder)[-1]["eval_loss"]

    def check_learning(self) -> str:
        loss, uniform = self.held_out_loss(), math.log(self.vocabulary)
        by_frequency = frequency_loss(self.train_rows, self.held_out_rows, self.vocabulary)
        most = uniform - self.size.least_learned * (uniform - by_frequency)
        found = f"a held-out loss of {loss:.4f}; a uniform guess has {uniform:.2f}, and frequencies {by_frequency:.2f}"
        require(loss < most, f"it needs under {most:.2f}, but has {found}")
        return found

    def sample(self) -> str:
        prompt = "The"
        text = run(BIN / "weft-sample", self.folder, "--prompt", prompt, "--tokens", 40, "--temperature", 0.8,
                   "--top-k", 20).stdout.strip()
        require(text.startswith(prompt) and len(text) > len(prompt), f"it wrote {text!r}")
        return repr(text)

    def export(self) -> str:
        exported = self.scratch / "exported"
        run(BIN / "weft-ckpt", "export", self.folder, exported)
        found = json.loads(run(BIN / "weft-train", "--eval-only", "--json", *flags({
            "model.path": exported, "data.train": self.scratch / "held-out.jsonl", "data.seq_len": self.size.seq_len,
            "train.device": "cpu"})).stdout)
        return "a model that weft loads on the CPU, with " + self.compare_loss(found)

    def load_in_transformers(self) -> str:
        done = run(sys.executable, Path(__file__).resolve().with_name("export_loss.py"), self.scratch / "exported",
                   self.scratch / "held-out-text.jsonl")
        found = json.loads(done.stdout.splitlines()[-1])
        require(found["ids"] == self.held_out_rows, "the export's tokenizer gives other ids than weft did")
        return f"in Transformers {found['version']}, with the same ids and " + self.compare_loss(found)

    def compare_loss(self, found: dict) -> str:
        error = abs(found["loss"] / self.held_out_loss() - 1)
        text = f"a held-out loss of {found['loss']:.4f}, {error:.1e} off the run's"
        require(error <= EXPORT_TOLERANCE[self.device], f"the export has {text}")
        return text

    def perform(self, with_transformers: bool) -> None:
        stages = {"tokenized": self.tokenize, "trained": self.train_until_a_signal, "resumed": self.resume,
                  "packed": self.check_packing, "learned": self.check_learning, "sampled": self.sample,
                  "exported": self.export} | ({"loaded": self.load_in_transformers} if with_transformers else {})
        for name, stage in stages.items():
            print(name, stage(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--size", choices=SIZES, help="[124m on a GPU, and small on the CPU]")
    parser.add_argument("--no-transformers", action="store_true", help="leave out the last stage")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it")
    args = parser.parse_args()
    if not all((args.corpus / name).is_file() for name in ("documents.jsonl", "tokenizer.json")):
        parser.error(f"{args.corpus} lacks documents.jsonl or tokenizer.json; make_corpus.py writes them")
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists; name a new folder")
    size = SIZES[args.size or ("124m" if args.device == "cuda" else "small")]
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            MainJob(args.corpus, size, args.device, folder).perform(not args.no_transformers)
        except Failure as failure:
            sys.exit(f"main job: {failure}")


if __name__ == "__main__":
    main()
