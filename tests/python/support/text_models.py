"""Tiny random text models, saved as their libraries save them."""

import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from support import tiny_models

WORDS = ["<pad>", "<s>", "</s>", "<unk>", "user", *"abcdefgh"]


def build(name, head="AutoModel", **config):
    sizes = tiny_models.DECODER | {"max_position_embeddings": 24, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(name, **sizes | config)
    return getattr(transformers, head).from_config(config).eval()


def word_tokenizer(**settings):
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", 1), ("</s>", 2)]
    )
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special | settings)


def save(folder, model, **tokenizer_settings):
    model.save_pretrained(folder)
    word_tokenizer(**tokenizer_settings).save_pretrained(folder)
    return str(folder)


def embedder(folder, *later, model=None, chat_template=None, **settings):
    base = save(folder.with_name("base"), model or build("bert"), chat_template=chat_template)
    chain = [modules.Transformer(base, **settings), modules.Pooling(32), *later]
    result = SentenceTransformer(modules=chain, device="cpu")
    result.save(str(folder), create_model_card=False)
    return result


def reranker(folder, chat_template=None, **settings):
    model = build("bert", "AutoModelForSequenceClassification", num_labels=1)
    base = save(folder.with_name("base"), model, chat_template=chat_template)
    result = CrossEncoder(base, device="cpu", **settings)
    result.save(str(folder), create_model_card=False)
    return result


CHAT_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant\n{% endif %}"
)


def byte_tokenizer(**settings):
    """A token for each byte, so that most characters take several."""
    words = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special | settings)


def chat_model(folder, name="llama", generation=(), **config):
    tokenizer = byte_tokenizer(chat_template=CHAT_TEMPLATE)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 1024}
    model = build(name, "AutoModelForCausalLM", **sizes | config)
    model.generation_config.update(**dict(generation))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer
