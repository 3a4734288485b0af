"""Text, vector and hybrid search over a few support notes, embedded with all-MiniLM-L6-v2.

    pip install ./python huggingface_hub numpy onnxruntime 'tokenizers<1'
    python examples/hybrid_retrieval.py ["a question" ...]

The first run downloads the model, about 90 MB, from Hugging Face.
"""

import sys
import tempfile

import numpy as np
import numpy.typing as npt
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import superfile

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The same weights, exported for ONNX Runtime, which is a far smaller install than PyTorch.
ONNX_EXPORT = "Xenova/all-MiniLM-L6-v2"

NOTES = [
    "Writes fail with ENOSPC when the disk is full. Delete old snapshots or grow the volume.",
    "Error E4012 means that the licence key has expired. Ask your account manager for a new one.",
    "Error E4021 means that the clock is wrong. Turn on NTP and restart the agent.",
    "Reset a forgotten password from the sign-in page. The link in the email works for one hour.",
    "Queries queue up when the connection pool is exhausted. Raise max_connections or close idle clients.",
    "The kernel kills the worker when it uses too much RAM. Lower the batch size.",
    "Invoices are sent on the first of the month, and refunds take five working days.",
    "Browsers show a warning once the TLS certificate has expired. Renew it and reload the proxy.",
    "Nightly backups are kept for thirty days and can be restored to any region.",
    "Uploads over 5 GB must be split into parts, or the gateway answers 413.",
]

# Words alone miss the first, and meaning alone can hardly tell the second from E4012.
QUESTIONS = ["no storage space left", "E4021", "expired licence"]


class Embedder:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.model = onnxruntime.InferenceSession(hf_hub_download(ONNX_EXPORT, "onnx/model.onnx"))

    def embed(self, texts: list[str]) -> npt.NDArray[np.float32]:
        """The sum of each text's token states. Cosine distance ignores its length."""
        encoded = self.tokenizer.encode_batch(texts)
        ids, mask = np.array([text.ids for text in encoded]), np.array([text.attention_mask for text in encoded])
        states = self.model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
        return np.asarray((states * mask[..., None]).sum(axis=1), np.float32)


def main() -> None:
    embedder, questions = Embedder(), sys.argv[1:] or QUESTIONS
    with tempfile.TemporaryDirectory() as folder:
        notes = superfile.create(
            f"{folder}/notes",
            {"body": NOTES, "embedding": embedder.embed(NOTES)},
            text={"body": {"stemmer": "english", "stopwords": "english"}},
            vector=["embedding"],
        )
        for question, vector in zip(questions, embedder.embed(questions), strict=True):
            print(f"\n{question}")
            searches = {
                "text": notes.search(question, limit=2),
                "vector": notes.search(vector=vector, limit=2),
                "hybrid": notes.search(question, vector=vector, limit=2),
            }
            for kind, found in searches.items():
                lines = [f"{row['score']:7.3f}  {row['body']}" for row in found.to_pylist()]
                for line in lines or ["no match"]:
                    print(f"  {kind:<7}{line}")


if __name__ == "__main__":
    main()
