"""The tasks that a model can be exported for. Reading this table imports no library."""

from typing import NamedTuple

FEATURES = "feature-extraction"
CLASSIFICATION = "text-classification"
GENERATION = "text-generation"
SEQ2SEQ = "text2text-generation"
SPEECH = "automatic-speech-recognition"
IMAGES = "image-classification"
DETECTION = "object-detection"
TWO_TOWERS = "zero-shot-image-classification"

# The classes of sentence-transformers that can be exported, each with its task.
SENTENCE_TASKS = {"SentenceTransformer": FEATURES, "CrossEncoder": CLASSIFICATION}

# The longest text that export checks by default, and the default capacity of a cache with no pages.
USUAL_CAPACITY = 2048
# The dtypes of a KV cache, each with the error that it may add, relative to the largest logit.
CACHES = {"float32": 0.0, "float16": 1e-2, "int8": 1e-1}


class Task(NamedTuple):
    auto_class: str
    outputs: tuple[str, ...] = ("logits",)
    has_labels: bool = False
    per_token: bool = False
    takes_pairs: bool = False
    other_class: str | None = None
    """For the models that the first does not know."""


# The first that fits is a model's own: a class that both translates and fills masks translates.
TASKS = {
    SEQ2SEQ: Task("AutoModelForSeq2SeqLM"),
    TWO_TOWERS: Task("AutoModelForZeroShotImageClassification"),
    FEATURES: Task("AutoModel", ("last_hidden_state",), per_token=True),
    CLASSIFICATION: Task("AutoModelForSequenceClassification", has_labels=True, takes_pairs=True),
    "token-classification": Task(
        "AutoModelForTokenClassification", has_labels=True, per_token=True
    ),
    "question-answering": Task(
        "AutoModelForQuestionAnswering",
        ("start_logits", "end_logits"),
        per_token=True,
        takes_pairs=True,
    ),
    "fill-mask": Task("AutoModelForMaskedLM", per_token=True),
    GENERATION: Task("AutoModelForCausalLM"),
    IMAGES: Task("AutoModelForImageClassification", has_labels=True),
    DETECTION: Task("AutoModelForObjectDetection", ("logits", "pred_boxes"), has_labels=True),
    SPEECH: Task("AutoModelForSpeechSeq2Seq", other_class="AutoModelForCTC"),
}
