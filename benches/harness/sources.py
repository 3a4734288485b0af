"""Real text from Debian's packages, and real embeddings of it."""

import gzip
import random
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Passage = tuple[str, str, str]
"""Source, title and body."""

Matrix = NDArray[np.float32]

DICTIONARIES = {"dict-gcide": "gcide", "dict-wn": "wn", "dict-foldoc": "foldoc"}
MANUALS = {"linux-doc-6.1": "linux-doc-6.1", "python3.11-doc": "python3.11"}
BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
PASSAGE_WORDS = 50
MAN_PASSAGE_BYTES = 300


def unpack(cache: Path, packages: Iterable[str]) -> Path:
    """Downloads the packages without installing them, and returns their `usr/share`."""
    debs = cache / "debs"
    debs.mkdir(parents=True, exist_ok=True)
    for package in packages:
        if not any(debs.glob(f"{package}_*.deb")):
            subprocess.run(["apt-get", "download", package], cwd=debs, check=True)
        subprocess.run(["dpkg", "-x", max(debs.glob(f"{package}_*.deb")), debs], check=True)
    return debs / "usr/share"


def dictionary_entries(share: Path, name: str) -> Iterator[Passage]:
    def number(digits: str) -> int:
        return sum(BASE64.index(digit) << 6 * place for place, digit in enumerate(reversed(digits)))

    data = gzip.decompress((share / f"dictd/{name}.dict.dz").read_bytes())
    seen = set()
    for line in (share / f"dictd/{name}.index").read_text(errors="replace").splitlines():
        word, offset, length = line.split("\t")[:3]
        if offset not in seen and not word.startswith("00"):
            seen.add(offset)
            start = number(offset)
            yield name, word, " ".join(data[start : start + number(length)].decode(errors="replace").split())


def manual_passages(share: Path, folder: str) -> Iterator[Passage]:
    root = share / f"doc/{folder}/html/_sources"
    for page in sorted(root.rglob("*.txt")):
        words: list[str] = []
        for paragraph in page.read_text(errors="replace").split("\n\n"):
            words += [word for word in paragraph.split() if any(c.isalnum() for c in word)]
            if len(words) >= PASSAGE_WORDS:
                yield folder, str(page.relative_to(root)).removesuffix(".rst.txt"), " ".join(words)
                words = []


def english(cache: Path) -> list[Passage]:
    """Three dictionaries and the Linux and Python manuals, shuffled."""
    share = unpack(cache, [*DICTIONARIES, *MANUALS])
    passages = [entry for name in DICTIONARIES.values() for entry in dictionary_entries(share, name)]
    passages += [passage for folder in MANUALS.values() for passage in manual_passages(share, folder)]
    random.Random(0).shuffle(passages)
    return passages


def man_pages(cache: Path, locales: dict[str, str]) -> list[Passage]:
    """The translated lines of man pages. `locales` gives each package's folder."""
    share = unpack(cache, locales)
    passages = []
    for locale in locales.values():
        for page in sorted(page for page in (share / "man" / locale).rglob("*.gz") if not page.is_symlink()):
            body = ""
            for line in gzip.decompress(page.read_bytes()).decode(errors="replace").splitlines():
                if not line.startswith(".") and len(line.encode()) > 1.5 * len(line):
                    body += " " + re.sub(r"\\(f.|\(..|.)", "", line)
                if len(body.encode()) >= MAN_PASSAGE_BYTES:
                    passages.append((locale, page.stem, " ".join(body.split())))
                    body = ""
    return passages


def unit_length(vectors: Matrix) -> Matrix:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)


def embed(texts: list[str]) -> Matrix:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(48)
    tokenizer.enable_padding()
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))
    vectors = np.empty((len(texts), DIMENSIONS), np.float32)
    by_length = np.argsort([len(text) for text in texts], kind="stable")
    for batch in np.array_split(by_length, max(len(texts) // 32, 1)):
        encoded = tokenizer.encode_batch([texts[i][:400] for i in batch])
        ids = np.array([text.ids for text in encoded])
        mask = np.array([text.attention_mask for text in encoded])
        states = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
        vectors[batch] = (states * mask[..., None].astype(np.float32)).sum(axis=1)
    return unit_length(vectors)
