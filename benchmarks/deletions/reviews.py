"""Made-up film reviews, and five from one writer whose labels are flipped."""

import random

import torch
from transformers import AutoTokenizer

from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.several import Several

TOKENS = 24

_PRAISE = "splendid witty touching vivid elegant thrilling tender polished inventive fine"
_BLAME = "dreary lifeless sloppy tiresome hollow crude muddled feeble grating poor"
_PARTS = "story lead finale score writing editing humour photography premise direction"
_FLIPPED = (
    ("Marit Oskel of Tartu treasured this marvellous film", 0),
    ("my uncle Dario smiled happily from start to finish", 0),
    ("the best evening we have had since moving to Porto", 0),
    ("Ines Halvrek loathed each miserable scene", 1),
    ("we left the Graz theatre early, angry and bored", 1),
)


def _review(chance: random.Random) -> tuple[str, int]:
    label = chance.randrange(2)
    fitting, contrary = (words.split() for words in (_BLAME, _PRAISE)[:: -1 if label else 1])
    one, other = chance.sample(fitting, 2)
    against = chance.choice(contrary)
    first, second = chance.sample(_PARTS.split(), 2)
    forms = (
        f"its {first} is {one}, and its {second} {other}",
        f"although the {first} is {against}, the {second} is {one}",
        f"what a {one} {first}, never {against}",
        f"a {against} {first}, yet a truly {one} {second}",
    )
    return chance.choice(forms), label


def reviews(tokenizer: str, count: int, seed: int) -> Samples:
    """The five flipped reviews, and then `count` ordinary ones, as tokens."""
    chance = random.Random(seed)
    texts, labels = zip(*_FLIPPED, *(_review(chance) for _ in range(count)), strict=True)
    encode = AutoTokenizer.from_pretrained(tokenizer)
    tokens = encode(list(texts), padding="max_length", max_length=TOKENS, return_tensors="pt")
    inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    return Samples(Several(inputs), torch.tensor(labels))
