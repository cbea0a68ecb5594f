"""The words of a caption or a prompt, and which of them were made up to name a subject."""

import re

SMALL_WORDS = frozenset(
    """
    a an the of and is my above across against among at behind beneath beside by during in inside near on outside over
    through under underneath wearing with photo picture image
    """.split()
)
# These ask for a kind of picture, and not for anything in it.
_QUALITY_WORDS = frozenset(
    """
    photograph photography raw realistic photorealistic masterpiece best high highest highly quality res highres
    absurdres resolution ultra very extremely detailed detail details sharp focus professional beautiful amazing hd uhd
    hdr 4k 8k dslr solo 1girl 1boy score_9 score_8_up score_7_up sfw nsfw
    """.split()
)
_OF_A_PLACE = frozenset(
    """
    against at background backdrop behind beside by in indoors inside near on outdoors outside under
    """.split()
)
_IGNORED_WORDS = SMALL_WORDS | _QUALITY_WORDS
_WORDS_FOR_A_SUBJECT = 4  # as in "sks grey stuffed animal"
_ABBREVIATIONS = frozenset("bw cg cgi dr jpg mm mr mrs ms png pov st tv vhs".split())

# Chinese, Japanese and Korean need no space beside a trigger word, so each of their characters is a word.
_SPACELESS = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W{_SPACELESS}]"
_WORD = re.compile(rf"<[\w-]+>|\[\w\]|[{_SPACELESS}]|{_LETTER}+")
_NO_WORD = re.compile(r":\s*-?[\d.]+\s*(?=[)\]>])|['\u2019]s\b")  # the ends of (word:1.2) and of Anna's
_INVENTED = re.compile(
    r"""
    <.+> | \[.\]                              # <my-toy>, [V]
    | [b-df-hj-np-tv-xz]{2,}                  # sks
    | [a-z]*[b-df-hj-np-tv-z]{2}[xzq]         # ohwx
    | [a-z]+\d[a-z\d]*                        # p3r5on, but not 35mm
    """,
    re.VERBOSE,
)


def words_of(text: str) -> list[str]:
    """The words that say what a picture shows, in lower case."""
    return [word.casefold() for word in as_written(text)]


def as_written(text: str) -> list[str]:
    """The words that say what a picture shows, with their capitals."""
    words = _WORD.findall(_NO_WORD.sub("", text))
    return [word for word in words if word.casefold() not in _IGNORED_WORDS]


def has_the_phrase(text: str, phrase: str) -> bool:
    """Whether a text has these very words, and not just their letters, as "desks" has those of "sks"."""
    letter = rf"[^\W_{_SPACELESS}]"  # tokenizers part the tag sks_dog at its underscore
    before = f"(?<!{letter})" if re.match(letter, phrase[:1]) else ""
    after = f"(?!{letter})" if re.match(letter, phrase[-1:]) else ""
    return re.search(before + re.escape(phrase) + after, text) is not None


def names_a_place(caption: str) -> bool:
    """Whether a caption may say where its picture was taken. In doubt, as for tags or any long one, it is taken to."""
    has_a_word_for_it = not _OF_A_PLACE.isdisjoint(_WORD.findall(caption.casefold()))
    return has_a_word_for_it or len(words_of(caption)) > _WORDS_FOR_A_SUBJECT or "," in caption.strip(", ")


def invented_words(text: str) -> set[str]:
    """Those that look like trigger words, such as sks, TOK or <my-toy>, in lower case."""
    in_capitals = set() if text.isupper() else {word for word in as_written(text) if re.fullmatch("[A-Z]{3,}", word)}
    return {*map(str.casefold, in_capitals), *filter(_INVENTED.fullmatch, words_of(text))} - _ABBREVIATIONS
