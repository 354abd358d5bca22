"""ROUGE-1, with words cut and stemmed so that the score is ADK's `response_match_score`."""

import re
import unicodedata
from collections import Counter

_ONE_LETTER_WORDS = re.compile("[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")  # Chinese, Japanese, Korean.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")  # Thai, Lao, Burmese, Khmer.


def rouge_1(text: str, reference: str) -> float:
    said, wanted = _words(text), _words(reference)
    shared = (said & wanted).total()
    return 2 * shared / (said.total() + wanted.total()) if shared else 0.0


def _words(text: str) -> Counter[str]:
    from nltk.stem.porter import PorterStemmer

    words = [""]
    for letter in unicodedata.normalize("NFKC", text).lower():
        is_mark = unicodedata.category(letter).startswith("M")
        if not (is_mark or letter.isalnum()):
            words.append("")
        elif _ONE_LETTER_WORDS.match(letter):
            words += [letter, ""]
        elif not is_mark and _UNSPACED.search(words[-1][-1:] + letter):
            words.append(letter)
        else:
            words[-1] += letter
    stem = PorterStemmer().stem
    return Counter(stem(word) if word.isascii() and len(word) > 3 else word for word in words if word)
